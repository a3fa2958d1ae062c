// Every row of the microkernel tables, at every tile size, against plain loops. Measured chains
// need more around them, and are in bytes_test.cpp.
#include "cpu/tiles/microkernel.h"

#include "cpu/products/byte_weights.h"
#include "ir/chain_bounds.h"
#include "support/running.h"

namespace quench::cpu {
namespace {

// The best instruction set need not include all others.
std::vector<Microkernel> supported_microkernels(Arithmetic arithmetic) {
  std::vector<Microkernel> kernels;
  for (const Isa isa : supported_isas()) {
    for (const Microkernel& kernel : microkernels(isa, arithmetic)) {
      if (kernel.isa == isa) kernels.push_back(kernel);
    }
  }
  return kernels;
}

Tensor in_panels(const Tensor& matrix) {
  return pack(matrix, panel_layout(matrix.dtype(), matrix.shape()));
}

// Of a [rows, K] and b [K, 16 panels]. The sums have a spare row and panel that must not change.
void expect_tile(const Microkernel& kernel, const Tensor& a, const Tensor& b, bool accumulate) {
  const int64_t rows = a.shape()[0];
  const int64_t depth = a.shape()[1];
  const int64_t columns = b.shape()[1];
  const int64_t stride = columns + kPanelColumns;
  SCOPED_TRACE(testing::Message() << kernel.name << " at " << rows << " x " << depth << " x "
                                  << columns);
  const bool is_chained = kernel.arithmetic == Arithmetic::kChainedBytes;
  const DType dtype = is_float(a.dtype()) ? DType::kF32 : DType::kI32;
  Tensor sums = random_tensor({rows + 1, stride}, 3, dtype, -9, 9);
  const Tensor column_starts = random_tensor({columns}, 4, DType::kI32, -9, 9);

  const std::vector<double> left = to_doubles(a);
  const std::vector<double> right = to_doubles(b);
  std::vector<double> expected = to_doubles(sums);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      double& sum = expected[i * stride + j];
      if (!accumulate)
        sum = kernel.arithmetic == Arithmetic::kBytes ? to_doubles(column_starts)[j] : 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += (left[i * depth + k] - (is_chained ? 128 : kernel.offset)) * right[k * columns + j];
      }
    }
  }

  const Tensor panels = in_panels(b);
  const std::optional<Tensor> starts = is_chained ? chain_starts(panels) : Tensor();
  ASSERT_TRUE(starts);
  const auto width = static_cast<int64_t>(size_of(a.dtype()));
  const int64_t counted_depth = kernel.arithmetic == Arithmetic::kPairs ? depth * width : depth;
  kernel.tile(static_cast<int>(rows), static_cast<int>(columns / kPanelColumns))(
      {.a = a.data(),
       .a_stride = depth * width,
       .b = panels.data(),
       .panel_stride = static_cast<int64_t>(panels.byte_size()) / panels.shape()[0],
       .depth = counted_depth,
       .c = sums.mutable_data(),
       .c_stride = stride * 4,
       .accumulate = accumulate,
       .chain_starts = starts->elements<int16_t>().data(),
       .column_starts = column_starts.data()});
  EXPECT_TRUE(are_close({{sums}}, {{tensor_of(dtype, sums.shape(), expected)}}));
}

template <class Test>
void for_each_tile(Arithmetic arithmetic, const Test& test) {
  for (const Microkernel& kernel : supported_microkernels(arithmetic)) {
    for (int rows = 1; rows <= kernel.rows; ++rows) {
      for (int panels = 1; panels <= kernel.panels; ++panels)
        test(kernel, rows, panels * kPanelColumns);
    }
  }
}

TEST(Microkernel, OfFloatsMatchesPlainLoops) {
  for_each_tile(Arithmetic::kFloat, [](const Microkernel& kernel, int64_t rows, int64_t columns) {
    for (const int64_t depth : {0, 1, 15, 16, 17, 67}) {
      for (const bool accumulate : {false, true}) {
        expect_tile(kernel, random_tensor({rows, depth}, 1), random_tensor({depth, columns}, 2),
                    accumulate);
      }
    }
  });
}

TEST(Microkernel, OfBf16MatchesPlainLoops) {
  if (supported_microkernels(Arithmetic::kPairs).empty()) GTEST_SKIP() << "needs AMX";
  for_each_tile(Arithmetic::kPairs, [](const Microkernel& kernel, int64_t rows, int64_t columns) {
    for (const int64_t depth : {int64_t{0}, kernel.depth_unit / 2, kernel.depth_unit / 2 * 3}) {
      for (const bool accumulate : {false, true}) {
        expect_tile(kernel, random_tensor({rows, depth}, 1, DType::kBF16),
                    random_tensor({depth, columns}, 2, DType::kBF16), accumulate);
      }
    }
  });
}

TEST(Microkernel, OfBytesIsExactAtTheEndsOfTheirRange) {
  for_each_tile(Arithmetic::kBytes, [](const Microkernel& kernel, int64_t rows, int64_t columns) {
    // Casting saturates, so with the wider spread nearly all values are extreme.
    for (const double spread : {128.0, 1e4}) {
      const int64_t depth = 2 * kChainSpan + kernel.depth_unit;
      expect_tile(kernel, random_tensor({rows, depth}, 1, DType::kU8, 128 - spread, 128 + spread),
                  random_tensor({depth, columns}, 2, DType::kI8, -spread, spread), spread > 128);
    }
  });
}

// Value k of vector `index`. Each block's squares add up to nearly 181 x 181, and vectors of equal
// index modulo 3 are parallel, so their products reach the limit of 16 bits on either side.
int64_t at_the_bounds(int64_t index, int64_t k) {
  const int64_t place = k % kChainSpan / 4 * 2 + k % 2;
  const int64_t even = place == 0 ? 31 : 32;
  const int64_t peaked = place == 0 || place == 30 ? 127 : place == 7 ? 22 : 0;
  const int64_t opposed = place == 4 ? 127 : place == 5 ? -127 : 0;
  const int64_t kinds[] = {even, peaked, opposed};
  return kinds[index % 3] * (index % 2 == 0 ? 1 : -1);
}

TEST(Microkernel, OfChainsIsExactAtTheBounds) {
  for_each_tile(
      Arithmetic::kChainedBytes, [](const Microkernel& kernel, int64_t rows, int64_t columns) {
        for (const int64_t depth : {kChainSpan, 3 * kChainSpan}) {
          Extents a;
          Extents b;
          for (int64_t i = 0; i < rows * depth; ++i)
            a.push_back(128 + at_the_bounds(i / depth, i % depth));
          for (int64_t i = 0; i < depth * columns; ++i)
            b.push_back(at_the_bounds(i % columns, i / columns));
          for (const bool accumulate : {false, true}) {
            expect_tile(kernel, integers({rows, depth}, a, DType::kU8),
                        integers({depth, columns}, b, DType::kI8), accumulate);
            expect_tile(kernel, random_tensor({rows, depth}, 1, DType::kU8, 97, 160),
                        random_tensor({depth, columns}, 2, DType::kI8, -32, 32), accumulate);
          }
        }
      });
}

TEST(ChainStarts, RefusesWeightsThatAreJustOutOfBounds) {
  if (supported_microkernels(Arithmetic::kChainedBytes).empty()) GTEST_SKIP() << "needs AVX2";
  // The values start the last span of the last column.
  const auto accepts = [](const Extents& values) {
    Tensor matrix(DType::kI8, {2 * kChainSpan, 32});
    for (size_t k = 0; k < values.size(); ++k) {
      matrix.mutable_elements<int8_t>()[(kChainSpan + k) * 32 + 31] =
          static_cast<int8_t>(values[k]);
    }
    return chain_starts(in_panels(matrix)).has_value();
  };
  EXPECT_TRUE(accepts({64, 63}));
  EXPECT_FALSE(accepts({64, 64}));
  EXPECT_FALSE(accepts({0, 0, -64, -64}));
  EXPECT_TRUE(accepts({127, -127, 127, -127, 22}));
  EXPECT_FALSE(accepts({127, -127, 0, 0, 23}));
  EXPECT_FALSE(accepts({-128, 1}));
  // Squares that add up to a little over 2^16.
  EXPECT_FALSE(accepts({127, -127, 0, 0, 127, -127, 0, 0, 40}));
}

}  // namespace
}  // namespace quench::cpu
