#include "base/arrays.h"

#include <gtest/gtest.h>

#include <numeric>

#include "base/checked.h"

namespace quench {
namespace {

using Integers = std::vector<int64_t>;

Tensor counting(DType dtype, const Extents& shape, int64_t first = 0) {
  Integers values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  return integer_tensor_of(dtype, shape, values);
}

TEST(Tensor, StartsAsAlignedZerosAtAnySize) {
  for (const int64_t size : {3, 1 << 20}) {
    const Tensor tensor(DType::kI32, {size});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 64, 0U);
    EXPECT_EQ(to_integers(tensor), Integers(size, 0));
  }
}

TEST(Tensor, RefusesNegativeAndOverflowingShapes) {
  EXPECT_THROW(Tensor(DType::kF32, {2, -1}), Error);
  EXPECT_THROW(Tensor(DType::kF32, {int64_t{1} << 32, int64_t{1} << 32}), Error);
  EXPECT_THROW(Tensor(DType::kF32, {0, int64_t{1} << 32, int64_t{1} << 32}), Error);
}

TEST(Tensor, RowsOutliveTheTensorTheyCameFrom) {
  const Tensor rows = counting(DType::kI16, {4, 2}).rows(1, 2);
  EXPECT_EQ(to_integers(rows), (Integers{2, 3, 4, 5}));
  EXPECT_THROW(rows.rows(1, 2), Error);
  EXPECT_THROW(rows.reshaped({3}), Error);
}

TEST(Arrays, TransposesAcrossTileEdges) {
  const Tensor result = transposed(counting(DType::kF32, {37, 3, 70}), Integers{1, 2, 0});
  Integers expected;
  for (int j = 0; j < 3; ++j) {
    for (int k = 0; k < 70; ++k) {
      for (int i = 0; i < 37; ++i) expected.push_back((i * 3 + j) * 70 + k);
    }
  }
  EXPECT_EQ(result.shape(), (Extents{3, 70, 37}));
  EXPECT_EQ(to_integers(result), expected);
}

TEST(Arrays, StridesMayBeZeroOrNegative) {
  const Tensor source = counting(DType::kU8, {3});
  EXPECT_EQ(to_integers(strided_copy(source, {2, 3}, Integers{0, -1}, 2)),
            (Integers{2, 1, 0, 2, 1, 0}));
  EXPECT_EQ(to_integers(strided_copy(source, {3, 2}, Integers{1, 0})),
            (Integers{0, 0, 1, 1, 2, 2}));
  EXPECT_EQ(to_integers(strided_copy(source, {}, {}, 1)), Integers{1});
}

TEST(Arrays, ConcatenatesAlongAnInnerAxisPastEmptyPieces) {
  const Tensor pieces[] = {counting(DType::kI64, {2, 2}), counting(DType::kI64, {2, 0}),
                           counting(DType::kI64, {2, 1}, 10)};
  EXPECT_EQ(to_integers(concatenate(pieces, 1)), (Integers{0, 1, 10, 2, 3, 11}));
}

TEST(Arrays, AreIdenticalOnlyInTypeShapeAndEveryBit) {
  const Tensor zeros(DType::kF32, {1});
  EXPECT_TRUE(identical(zeros, zeros.clone()));
  EXPECT_FALSE(identical(zeros, zeros.reshaped({})));
  EXPECT_FALSE(identical(zeros, cast(zeros, DType::kI32)));
  EXPECT_FALSE(identical(zeros, tensor_of(DType::kF32, {1}, std::vector{-0.0})));
}

}  // namespace
}  // namespace quench
