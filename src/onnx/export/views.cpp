// Orders of axes, and the ops that only move elements.
#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "onnx/export/emitter.h"

namespace quench::onnx {
namespace {

Extents long_axes(const Shape& shape, Extents axes) {
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

// The order in which a reshape's result lies if its operand stays as it is. None if it joins axes
// that lie apart.
std::optional<Extents> order_after_reshape(const Shape& from, const Extents& order,
                                           const Shape& to) {
  const Extents stored = long_axes(from, order);
  Extents result = plain_order(static_cast<int>(to.size()));
  if (std::ranges::is_sorted(stored)) return result;
  // A matrix is bound for a product, which takes it in order.
  if (to.size() == 2 || product(from) == 0) return std::nullopt;
  const Extents before = long_axes(from, plain_order(static_cast<int>(from.size())));
  const Extents after = long_axes(to, result);
  // Each run of axes that holds the same elements in both shapes, by where it is stored.
  std::map<int64_t, Extents> runs;
  size_t i = 0;
  size_t j = 0;
  while (i < before.size()) {
    int64_t place = place_of(before[i], stored);
    Extents& run = runs[place];
    for (Dim read = from[before[i++]], made = 1; read != made;) {
      if (j < after.size() && exact_div(read, made)) {
        made = made * to[run.emplace_back(after[j++])];
      } else if (i < before.size() && place_of(before[i], stored) == ++place) {
        read = read * from[before[i++]];
      } else {
        return std::nullopt;
      }
    }
  }
  if (j != after.size()) return std::nullopt;
  auto slot = after.begin();
  for (const auto& [place, run] : runs) {
    for (const int64_t axis : run) result[*slot++] = axis;
  }
  return result;
}

std::string reshaped(Emitter& e, const std::string& name, const Shape& from, const Shape& to) {
  if (from == to) return name;
  // A 0 stands for the operand's size, unless the node says otherwise.
  Shape stated = to;
  bool is_plain = true;
  for (size_t i = 0; i < to.size(); ++i) {
    if (to[i].is_constant() && to[i] != 0) continue;
    is_plain = is_plain && i < from.size() && from[i] == to[i];
    stated[i] = 0;
  }
  if (is_plain) return e.add("Reshape", {name, e.sizes(stated)});
  e.need_opset(14);
  return e.add("Reshape", {name, e.sizes(to)}, {{"allowzero", 1}});
}

// Few operators take e4m3, and ONNX Runtime expands no bf16.
DType moved_type(Value x) {
  const bool is_lacking =
      x.dtype() == DType::kE4M3 || (x.dtype() == DType::kBF16 && x.as<Broadcast>() != nullptr);
  return is_lacking ? DType::kF32 : x.dtype();
}

Placed emit_reshape(Emitter& e, Value x) {
  const Value from = x.operand(0);
  Extents given = e.order_of(from);
  const std::optional<Extents> kept = order_after_reshape(from.shape(), given, x.shape());
  if (!kept) given = plain_order(from.rank());
  const Extents order = kept.value_or(plain_order(x.rank()));
  const std::string name = reshaped(e, e.widened(from, given, moved_type(x)),
                                    in_order(from.shape(), given), in_order(x.shape(), order));
  return {e.converted(name, moved_type(x), x.dtype()), order};
}

}  // namespace

Placed emit_view(Emitter& e, Value x) {
  if (x.as<Reshape>() != nullptr) return emit_reshape(e, x);
  const Value from = x.operand(0);
  Extents order = e.order_of(from);
  if (const auto* transposition = x.as<Transpose>()) {
    const std::string name = e.name(from, order);
    for (int64_t& axis : order) axis = place_of(axis, transposition->permutation);
    return {name, order};
  }
  std::string name = e.widened(from, order, moved_type(x));
  if (const auto* run = x.as<Slice>()) {
    name =
        e.add("Slice", {name, e.sizes({run->start}), e.sizes({run->start + run->size * run->step}),
                        e.sizes({place_of(run->axis, order)}), e.sizes({run->step})});
  } else {
    name = e.add("Expand", {name, e.sizes(in_order(x.shape(), order))});
  }
  return {e.converted(name, moved_type(x), x.dtype()), order};
}

Placed emit_join_or_lookup(Emitter& e, Value x) {
  const std::vector<Value> operands = operands_of(x);
  const DType dtype = moved_type(x);
  if (const auto* join = x.as<Concat>()) {
    const Extents order = leading_order(e, operands);
    Emitter::Names pieces;
    for (const Value piece : operands) pieces.push_back(e.widened(piece, order, dtype));
    const std::string all = e.add("Concat", pieces, {{"axis", place_of(join->axis, order)}});
    return {e.converted(all, dtype, x.dtype()), order};
  }
  const bool keeps_rank = operands[1].rank() == 1;
  const Extents order = keeps_rank ? e.order_of(operands[0]) : plain_order(operands[0].rank());
  const std::string entries =
      e.add("Gather", {e.widened(operands[0], order, dtype), e.name(operands[1])},
            {{"axis", place_of(x.as<Gather>()->axis, order)}});
  return {e.converted(entries, dtype, x.dtype()), keeps_rank ? order : plain_order(x.rank())};
}

Extents plain_order(int rank) {
  Extents order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Extents channels_first_order(int rank) {
  Extents order = plain_order(rank);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

int64_t place_of(int64_t axis, const Extents& order) {
  return std::ranges::find(order, axis) - order.begin();
}

Shape in_order(const Shape& shape, const Extents& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

Extents leading_order(const Emitter& e, std::span<const Value> operands) {
  for (const Value x : operands) {
    if (x.as<Broadcast>() == nullptr && !std::ranges::is_sorted(e.order_of(x)))
      return e.order_of(x);
  }
  return plain_order(operands[0].rank());
}

std::vector<Value> operands_of(Value x) {
  std::vector<Value> operands;
  for (const ValueId input : x.node().inputs) operands.emplace_back(x.builder(), input);
  return operands;
}

}  // namespace quench::onnx
