// Layers that hand a state of fixed size from one run to the next.
#include "base/fail.h"
#include "ir/compose.h"
#include "ir/regions.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

Results causal_conv_with_state(Builder& b, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  need_rank(x, 3);
  need_rank(node.input(1), 3);
  const Dim taps = node.input(1).dim(2);
  need_at_least(b, taps, 1, "the kernel's size");
  const Value weights = shaped_as(float_input(node, 1), {x.dim(1), 1, taps}, "the weight");
  const int64_t dilation = positive_attribute(node, "dilation", 1);
  const Shape history = {x.dim(0), x.dim(1), (taps - 1) * dilation};
  const Value past = node.has_input(3) ? shaped_as(float_input(node, 3), history, "past_state")
                                       : zeros(b, x.dtype(), history);
  const Value all = concat({{past, x}}, 2);
  Value y = correlate(all, weights, dilation, x.dim(2));
  if (node.has_input(2)) {
    y = y + reshape(shaped_as(float_input(node, 2), {x.dim(1)}, "the bias"), {x.dim(1), 1});
  }
  if (choice_of(node, "activation", {"none", "silu", "swish"}) != 0) y = y * map(kSigmoid, y);
  const DType dtype = node.input(0).dtype();
  return std::vector{cast(y, dtype), cast(columns(all, x.dim(2), history[2]), dtype)};
}

// From [B, T, heads * rest] to [T, B, heads, rest].
Value by_token(const OnnxNode& node, size_t index, const Dim& heads) {
  const Value x = cast(float_input(node, index), DType::kF32);
  need_rank(x, 3);
  const Shape shape = {node.input(0).dim(0), node.input(0).dim(1), x.dim(2)};
  return move_axis(split_axis(shaped_as(x, shape, fmt::format("its input {}", index)), 2, heads), 0,
                   1);
}

// From [T, B, heads, size] to [T, B, state heads, rows, size]. Of more heads than the state has,
// neighbours become rows; of fewer, each is repeated.
Value by_state_head(Value x, int64_t given, int64_t heads) {
  if (given >= heads) return split_axis(x, 2, heads);
  Shape shape = {x.dim(0), x.dim(1), given, 1, x.dim(3)};
  const Value single = reshape(x, shape);
  shape[3] = heads / given;
  return reshape(broadcast_to(single, shape), {x.dim(0), x.dim(1), heads, 1, x.dim(3)});
}

// The entries are the queries, the key and the value, then the decay and the rate if there are any.
std::vector<Value> linear_attention_step(const OnnxNode& node, const Iteration& now) {
  const Value key = now.entries[1];
  Value update = now.entries[2];
  Value state = now.carried[0];
  if (node.has_input(4))
    state = state * broadcast_to(swap_last_axes(now.entries[3]), state.shape());
  if (node.has_input(5)) {
    update = (update - matmul(key, state)) * broadcast_to(now.entries.back(), update.shape());
  }
  state = state + swap_last_axes(key) * update;
  std::vector<Value> results = {state, matmul(now.entries[0], state)};
  if (node.has_output(2)) results.push_back(state);
  return results;
}

void check_update_rule(const OnnxNode& node) {
  const size_t rule = choice_of(node, "update_rule", {"gated_delta", "gated", "delta", "linear"});
  if (node.has_input(4) != (rule < 2) || node.has_input(5) != (rule % 2 == 0)) {
    fail(ErrorCode::kInvalidModel,
         "it must have a decay exactly if its update_rule is gated, and a beta exactly if delta");
  }
}

Results linear_attention(Builder& b, const OnnxNode& node) {
  check_update_rule(node);
  need_rank(node.input(0), 3);
  const int64_t query_heads = positive_attribute(node, "q_num_heads");
  const int64_t key_heads = positive_attribute(node, "kv_num_heads");
  const int64_t value_heads = node.integer("v_num_heads", 0);
  const int64_t heads = value_heads == 0 ? key_heads : value_heads;
  if (heads < 0 || heads % key_heads != 0 || query_heads % key_heads != 0 ||
      (value_heads != 0 && query_heads != key_heads)) {
    fail(ErrorCode::kInvalidModel, "q_num_heads {}, kv_num_heads {} and v_num_heads {} do not fit",
         query_heads, key_heads, value_heads);
  }
  const Value q = by_state_head(by_token(node, 0, query_heads), query_heads, heads);
  const Value k = with_size(by_token(node, 1, key_heads), 3, q.dim(4), "the key");
  const Value v = by_state_head(by_token(node, 2, heads), heads, heads);
  std::vector<Value> scanned = {q, by_state_head(k, key_heads, heads), v};
  if (node.has_input(4)) scanned.push_back(split_axis(map(kExp, by_token(node, 4, heads)), 3, 1));
  if (node.has_input(5)) scanned.push_back(split_axis(swap_last_axes(by_token(node, 5, 1)), 3, 1));

  const Shape shape = {q.dim(1), heads, q.dim(4), v.dim(4)};
  const Value past = node.has_input(3) ? shaped_as(node.input(3), shape, "past_state")
                                       : zeros(b, node.input(0).dtype(), shape);
  const std::vector<Value> found =
      scan(b, q.dim(0), {{cast(past, DType::kF32)}}, scanned,
           [&](const Iteration& now) { return linear_attention_step(node, now); });

  const double scale = node.real("scale", 0);
  const Value y =
      scale != 0 ? found[1] * scale : found[1] / map(kSqrt, size_value(b, shape[2], q.dtype()));
  const Value joined = reshape(y, {y.dim(0), y.dim(1), heads * y.dim(3) * y.dim(4)});
  std::vector<Value> results = {cast(move_axis(joined, 0, 1), node.input(0).dtype()),
                                cast(found[0], past.dtype())};
  if (node.has_output(2)) results.push_back(cast(move_axis(found[2], 0, 1), past.dtype()));
  return results;
}

}  // namespace

std::vector<Operator> stateful_operators() {
  return {{"CausalConvWithState", causal_conv_with_state}, {"LinearAttention", linear_attention}};
}

}  // namespace quench::onnx
