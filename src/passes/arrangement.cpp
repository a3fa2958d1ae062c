#include "passes/arrangement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/compose.h"

namespace quench {
namespace {

void split_factor(Arrangement& arrangement, size_t place, const Dim& outer, const Dim& inner) {
  const int64_t factor = arrangement.order[place];
  arrangement.factors[factor] = outer;
  arrangement.factors.insert(arrangement.factors.begin() + factor + 1, inner);
  for (int64_t& other : arrangement.order) other += other > factor ? 1 : 0;
  arrangement.order.insert(arrangement.order.begin() + static_cast<int64_t>(place) + 1, factor + 1);
}

// Sets the groups for that shape, splitting factors where its axes end within them.
bool regroup(Arrangement& arrangement, const Shape& shape) {
  std::vector<size_t> ends;
  size_t place = 0;
  for (Dim rest : shape) {
    for (; rest != 1; ++place) {
      if (place == arrangement.order.size() || rest == 0) return false;
      const Dim size = arrangement.factors[arrangement.order[place]];
      if (const std::optional<Dim> quotient = exact_div(rest, size)) {
        rest = *quotient;
        continue;
      }
      const std::optional<Dim> inner = exact_div(size, rest);
      if (!inner) return false;
      split_factor(arrangement, place, std::exchange(rest, 1), *inner);
    }
    ends.push_back(place);
  }
  arrangement.groups.clear();
  const Extents& order = arrangement.order;
  for (size_t i = 0; i < ends.size(); ++i) {
    const auto part = std::span(order).first(ends[i]).subspan(i == 0 ? 0 : ends[i - 1]);
    arrangement.groups.emplace_back(part.begin(), part.end());
  }
  return place == order.size();
}

Shape permuted(const Shape& shape, const Extents& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

// A repeated tensor stays small: it is only spelled out along the stored axes that it varies along.
Value repeated_in_stored_order(const Arrangement& arrangement, Value x) {
  const Value small = x.operand(0);
  Shape present = arrangement.factors;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (small.dim(axis) == x.dim(axis)) continue;
    if (small.dim(axis) != 1) return {};
    for (const int64_t factor : arrangement.groups[axis]) present[factor] = 1;
  }
  Shape spelled_out = arrangement.factors;
  Shape shape;
  size_t factor = 0;
  for (const Dim& size : arrangement.stored.shape()) {
    const size_t first = factor;
    for (Dim covered = 1; covered != size; covered = covered * spelled_out[factor++]) {
      if (factor == spelled_out.size()) return {};
    }
    const bool varies = product(std::span(present).subspan(first, factor - first)) != 1;
    if (!varies) std::ranges::fill(std::span(spelled_out).subspan(first, factor - first), 1);
    shape.push_back(varies ? size : 1);
  }
  const Value moved = transpose(reshape(small, permuted(present, arrangement.order)),
                                inverse_of(arrangement.order));
  return broadcast_to(shortened(reshape(broadcast_to(moved, spelled_out), shape)),
                      arrangement.stored.shape());
}

}  // namespace

std::optional<Arrangement> Arrangement::of(Value value) {
  std::optional<Arrangement> result;
  if (const auto* transposition = value.as<Transpose>()) {
    result = of(value.operand(0));
    if (!result) return std::nullopt;
    result->order.clear();
    for (const int64_t axis : transposition->permutation)
      std::ranges::copy(result->groups[axis], std::back_inserter(result->order));
  } else if (value.as<Reshape>() != nullptr) {
    result = of(value.operand(0));
  } else {
    result = {value, value.shape(), {}, {}};
    std::erase(result->factors, Dim(1));
    result->order.resize(result->factors.size());
    std::iota(result->order.begin(), result->order.end(), 0);
  }
  return result && regroup(*result, value.shape()) ? result : std::nullopt;
}

bool Arrangement::moves_elements() const { return !std::ranges::is_sorted(order); }

// An axis goes where its largest factor is. Those of size 1 go first.
Extents Arrangement::stored_axes() const {
  const auto size = [&](int64_t factor) {
    return factors[factor].is_constant() ? factors[factor].constant() : INT64_MAX;
  };
  Extents axes(groups.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, {}, [&](int64_t axis) {
    return groups[axis].empty() ? -1 : std::ranges::max(groups[axis], {}, size);
  });
  return axes;
}

Value Arrangement::to_stored(Value x) const {
  if (x.as<Broadcast>() != nullptr) {
    if (const Value repeated = repeated_in_stored_order(*this, x)) return repeated;
  }
  const Value moved = transpose(reshape(x, permuted(factors, order)), inverse_of(order));
  return shortened(reshape(moved, stored.shape()));
}

Value Arrangement::from_stored(Value x, const Shape& shape) const {
  return reshape(transpose(reshape(x, factors), order), shape);
}

Value Arrangement::simplest_transpose() const {
  const Extents place = inverse_of(order);
  Shape joined;
  Extents places;
  for (size_t i = 0; i < factors.size(); ++i) {
    if (i > 0 && place[i] == place[i - 1] + 1) {
      joined.back() = joined.back() * factors[i];
    } else {
      joined.push_back(factors[i]);
      places.push_back(place[i]);
    }
  }
  Extents permutation(joined.size());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::ranges::sort(permutation, {}, [&](int64_t axis) { return places[axis]; });
  return transpose(reshape(stored, joined), permutation);
}

Value shortened(Value value) {
  const std::optional<Arrangement> arrangement = Arrangement::of(value);
  if (!arrangement || arrangement->moves_elements()) return value;
  return reshape(arrangement->stored, value.shape());
}

Extents inverse_of(const Extents& permutation) {
  Extents inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

}  // namespace quench
