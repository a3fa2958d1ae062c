// Accesses, layouts and the strided copies beneath them, against index arithmetic done by hand.
#include <gmock/gmock.h>

#include "ir/access.h"
#include "ir/graphs.h"

namespace quench {
namespace {

// Where a view's element comes from, as ops.h defines each view.
Extents source_index(const Op& view, Extents index, const Extents& from, const Bindings& sizes) {
  if (const auto* transpose = std::get_if<Transpose>(&view)) {
    const Extents turned = index;
    for (size_t i = 0; i < index.size(); ++i) index[transpose->permutation[i]] = turned[i];
  } else if (const auto* slice = std::get_if<Slice>(&view)) {
    index[slice->axis] = (slice->start + index[slice->axis] * slice->step).evaluate(sizes);
  } else if (const auto* window = std::get_if<Window>(&view)) {
    const auto at = index.begin() + window->axis;
    *at = (at[0] * window->stride + at[1] * window->dilation).evaluate(sizes);
    index.erase(at + 1);
  } else {
    for (size_t i = 0; i < index.size(); ++i) index[i] %= from[i];
  }
  return index;
}

int64_t position_of(const Extents& index, const Extents& shape) {
  int64_t position = 0;
  for (size_t i = 0; i < shape.size(); ++i) position = position * shape[i] + index[i];
  return position;
}

// For each element of `value`, its position beneath all the views.
Extents positions_read(Value value, const Bindings& sizes) {
  const Extents shape = evaluate(value.shape(), sizes);
  if (!is_view(value.node().op)) return to_integers(numbered(shape));
  Extents before = positions_read(value.operand(0), sizes);
  if (value.as<Reshape>() != nullptr) return before;
  const Extents from = evaluate(value.operand(0).shape(), sizes);
  Extents after(element_count(shape));
  for (int64_t i = 0; i < std::ssize(after); ++i) {
    const Extents index = source_index(value.node().op, index_at(i, shape), from, sizes);
    after[i] = before.at(position_of(index, from));
  }
  return after;
}

TEST(Access, ReadsWhatItsChainOfViewsReads) {
  constexpr int kChains = 500;
  int expressed = 0;
  for (int seed = 0; seed < kChains; ++seed) {
    RandomGraph random(seed);
    Builder b(Builder::Mode::kVerbatim);
    const Value base = b.add(Input{"x", DType::kI64, random.shape()});
    Value x = base;
    for (int i = 0; i < 4; ++i) x = b.add(random.view(x.shape()), {x});
    const std::optional<Access> access = access_of(b.graph(), x.id());
    if (!access) continue;
    ++expressed;
    for (const Bindings& sizes : {Bindings{{"m", 1}, {"n", 4}}, Bindings{{"m", 5}, {"n", 2}}}) {
      const Tensor source = numbered(evaluate(base.shape(), sizes));
      const BoundAccess bound = quench::bind(*access, sizes, source.size());
      ASSERT_EQ(to_integers(strided_copy(source, bound.shape, bound.strides, bound.offset)),
                positions_read(x, sizes))
          << "seed " << seed;
    }
  }
  EXPECT_GT(expressed, kChains / 2);
}

TEST(Access, SplitsHeadsButCannotJoinThemOnceTheyAreMoved) {
  const Dim tokens = Dim::symbol("tokens");
  const Access heads =
      *Access::dense({tokens, 96}).then(Reshape{{tokens, 3, 32}})->then(Transpose{{1, 0, 2}});
  EXPECT_EQ(heads.strides, (Shape{32, 96, 1}));
  EXPECT_FALSE(heads.then(Reshape{{3 * tokens, 32}}));
}

TEST(Access, RefusesToBindBeyondEitherEndOfItsBase) {
  EXPECT_NO_THROW(quench::bind({{3}, {2}, 1}, {}, 6));
  EXPECT_THROW(quench::bind({{3}, {2}, 2}, {}, 6), Error);
  EXPECT_THROW(quench::bind({{3}, {-1}, 1}, {}, 6), Error);
}

TEST(StridedCopy, FindsEveryElementOfArraysOfManyBlocks) {
  RandomGraph random(0);
  const Tensor source = numbered({1 << 17}, DType::kI32);
  for (int round = 0; round < 60; ++round) {
    constexpr int64_t kStrides[] = {0, 1, 1, 1, -1, 4, 150, 256, -200};
    constexpr int64_t kOffset = 1 << 16;
    const Extents shape = {1 + random.below(4), 1 + random.below(120), 1 + random.below(120)};
    Extents strides(3);
    for (int64_t& stride : strides) stride = kStrides[random.below(std::ssize(kStrides))];
    Extents expected;
    for (int64_t i = 0; i < element_count(shape); ++i) {
      const Extents index = index_at(i, shape);
      expected.push_back(std::inner_product(index.begin(), index.end(), strides.begin(), kOffset));
    }
    ASSERT_TRUE(to_integers(strided_copy(source, shape, strides, kOffset)) == expected)
        << to_string(shape) << " by " << to_string(strides);
  }
}

TEST(Layout, StoresPanelsOfColumnsPaddedWithZeros) {
  const Tensor packed = pack(integers({2, 3}, {1, 2, 3, 4, 5, 6}), {{1, 2}, {0, 2}, {1, 2}});
  EXPECT_TRUE(identical(packed, integers({2, 2, 2}, {1, 2, 4, 5, 3, 0, 6, 0})));
}

TEST(Layout, PutsEachElementAtItsDigitsAndUnpacksIt) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    RandomGraph random(seed);
    Layout layout(1 + random.below(5));
    Extents shape = {1, 1, 1};
    for (LayoutEntry& entry : layout) {
      entry = {random.below(3), 1 + random.below(5)};
      shape[entry.axis] *= entry.size;
    }
    for (int64_t& size : shape) size -= random.below(std::min<int64_t>(size, 3));
    const Tensor plain = numbered(shape, seed % 2 == 0 ? DType::kI16 : DType::kF32);
    const Tensor packed = pack(plain, layout);
    Extents expected;
    for (int64_t i = 0; i < packed.size(); ++i) {
      const Extents digits = index_at(i, packed.shape());
      Extents index(3);
      for (size_t j = 0; j < layout.size(); ++j) {
        index[layout[j].axis] = index[layout[j].axis] * layout[j].size + digits[j];
      }
      const bool inside = std::ranges::equal(index, shape, std::less());
      expected.push_back(inside ? position_of(index, shape) : 0);
    }
    ASSERT_EQ(to_integers(packed), expected) << "seed " << seed;
    ASSERT_TRUE(identical(unpack(packed, layout, shape), plain)) << "seed " << seed;
  }
}

TEST(Layout, MustCoverItsTensor) {
  EXPECT_THROW(stored_shape({{0, 2}, {1, 2}}, {2, 3}), Error);
  EXPECT_THROW(stored_shape({{0, 2}, {2, 3}}, {2, 3}), Error);
}

}  // namespace
}  // namespace quench
