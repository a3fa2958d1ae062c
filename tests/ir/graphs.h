// What the tests of graphs share: short spellings of tensors, and seeded random graphs.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/compose.h"
#include "ir/evaluate.h"

namespace quench {

inline Tensor floats(Extents shape, const std::vector<double>& values) {
  return tensor_of(DType::kF32, std::move(shape), values);
}

inline Tensor integers(Extents shape, const Extents& values, DType dtype = DType::kI64) {
  return integer_tensor_of(dtype, std::move(shape), values);
}

// Each element is its own position.
inline Tensor numbered(const Extents& shape, DType dtype = DType::kI64) {
  Extents values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return integers(shape, values, dtype);
}

// The index of the element at `position` of a dense array.
inline Extents index_at(int64_t position, const Extents& shape) {
  Extents index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

// The message of the Error that `action` throws.
template <class Action>
std::string failure_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(no failure)";
}

// The same seed makes the same choices, whatever the builder simplifies. Shapes hold the symbols m
// and n, and are valid wherever both are at least 1.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  Shape shape() {
    const Dim sizes[] = {1, 1, 2, 3, 4, Dim::symbol("m"), Dim::symbol("n")};
    Shape result(1 + below(3));
    for (Dim& size : result) size = sizes[below(std::ssize(sizes))];
    return result;
  }

  Op view(Shape from) {
    const int64_t axis = below(std::ssize(from));
    const Dim size = from[axis];
    switch (below(8)) {
      case 0: {
        Extents order(from.size());
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), random_);
        return Transpose{order};
      }
      case 1:
        for (Dim& one : from) {
          if (one == 1 && below(2) == 0) one = shape()[0];
        }
        return Broadcast{from};
      case 2:
        return Slice{axis, size - 1, size, -1};
      case 3:
        return Slice{axis, 0, floor_div(size + 1, 2), 1 + below(2)};
      case 4:
        return Window{axis, min(size, 2), 1 + below(2), 1};
      case 5:
        from.insert(from.begin() + axis, exact_div(size, 2) ? 2 : 1);
        from[axis + 1] = floor_div(size, from[axis]);
        return Reshape{from};
      case 6:
        std::shuffle(from.begin(), from.end(), random_);
        return Reshape{from};
      default:
        if (axis == 0) return Reshape{from};
        from[axis - 1] = from[axis - 1] * size;
        from.erase(from.begin() + axis);
        return Reshape{from};
    }
  }

  // On integers, so that no rewriting changes a bit. Its one input is i64[m, n].
  Graph graph(Builder::Mode mode) {
    Builder b(mode);
    const Value input = b.add(Input{"x", DType::kI64, {Dim::symbol("m"), Dim::symbol("n")}});
    Value x = below(2) == 0 ? input : source(b, shape());
    for (int step = 0; step < 6; ++step) {
      b.set_sources({{"step " + std::to_string(step), step % 2 == 0 ? "" : "block"}});
      x = next(b, x);
    }
    b.output("y", x);
    return b.finish();
  }

 private:
  // A constant or a list of sizes, broadcast to `to`.
  Value source(Builder& b, const Shape& to) {
    Extents small;
    for (const Dim& size : to) {
      small.push_back(size.is_constant() && below(3) != 0 ? size.constant() : 1);
    }
    const Dim pool[] = {0, 1, 2, 3, -2, Dim::symbol("m"), Dim::symbol("n") - 2};
    const int64_t choices = below(2) == 0 ? 5 : 7;
    std::vector<Dim> values(element_count(small));
    for (Dim& value : values) value = pool[below(choices)];
    return broadcast_to(b.from_dims(DType::kI64, small, values), to);
  }

  Value next(Builder& b, Value x) {
    using enum ScalarOp;
    constexpr ScalarOp kBinary[] = {kAdd, kSubtract, kMultiply, kMin, kMax};
    constexpr ScalarOp kTests[] = {kEqual, kLess, kLessEqual};
    const int64_t axis = below(x.rank());
    const Value other = source(b, x.shape());
    const int64_t choice = below(60);
    switch (below(12)) {
      case 0:
        return map(kBinary[choice % 5], x, other);
      case 1:
        return map(kBinary[choice % 5], other, x);
      case 2:
        return map(choice % 2 == 0 ? kDivide : kRemainder, x, filled(x, below(7) - 3));
      case 3:
        return select(map(kNot, map(kTests[choice % 3], x, other)), x, other);
      case 4:
        return concat({{x, other}}, axis);
      case 5:
        return gather(x, b.from_dims(DType::kI64, {1}, {choice % 2 - 1}), axis);
      case 6:
        return row_reduce(choice % 2 == 0 ? kAdd : kMax, x);
      default:
        return b.add(view(x.shape()), {x});
    }
  }

  std::mt19937 random_;
};

}  // namespace quench
