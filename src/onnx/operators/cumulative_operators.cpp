// Running sums and products.

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// Integers of any width wrap around as the low bits of an i64 do.
Value accumulate(Value x, int64_t axis, Host routine) {
  const int last = x.rank() - 1;
  const Value wide = is_float(x.dtype()) ? as_real(x) : as_indices(x);
  const Value totals = x.builder().add(std::move(routine), {move_axis(wide, axis, last)});
  return cast(move_axis(totals, last, axis), x.dtype());
}

// With the axes before and after the given one joined: [outer, size, inner].
Value around_axis(Builder& b, Value x, Value axis) {
  const Value chosen = gather(b.add(Iota{x.rank()}), axis, 0);
  const Value each = b.add(Iota{x.rank()});
  const Value own = sizes_value(b, x.shape());
  const auto size_where = [&](Value condition) {
    return row_reduce(kMultiply, select(condition, own, size_value(b, 1)));
  };
  const Value sizes =
      concat({{size_where(map(kLess, each, chosen)), size_where(map(kEqual, each, chosen)),
               size_where(map(kLess, chosen, each))}},
             0);
  return reshape(x, sizes_in(map(kCopy, sizes)));
}

Value cumulative(Builder& b, const OnnxNode& node, std::string routine) {
  const Value x = node.input(0);
  if (x.rank() == 0) fail(ErrorCode::kInvalidModel, "its input has no axes");
  const Value axis = as_indices(scalar_input(node, 1));
  const Host op = {std::move(routine), {node.integer("exclusive", 0), node.integer("reverse", 0)}};
  if (is_constant(node, 1)) return accumulate(x, resolve_axis(node.integers(1)[0], x.rank()), op);
  return reshape(accumulate(around_axis(b, x, axis), 1, op), x.shape());
}

Value cumulative_sum(Builder& b, const OnnxNode& node) {
  return cumulative(b, node, "cumulative_sum");
}

Value cumulative_product(Builder& b, const OnnxNode& node) {
  return cumulative(b, node, "cumulative_product");
}

Value log_cumulative_sum_exp(Builder& /*b*/, const OnnxNode& node) {
  const Value x = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", 0), x.rank());
  return cast(accumulate(as_real(x), axis, {"cumulative_log_sum_exp", {0, 0}}), x.dtype());
}

}  // namespace

std::vector<Operator> cumulative_operators() {
  return {
      {"CumProd", cumulative_product},
      {"CumSum", cumulative_sum},
      {"LogCumSumExp", log_cumulative_sum_exp},
  };
}

}  // namespace quench::onnx
