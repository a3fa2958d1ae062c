// Attention and RotaryEmbedding of the standard domain.
#include <limits>

#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators/attention.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// As [batch, heads, tokens, head size].
Value by_head(const OnnxNode& node, Value x, std::string_view heads_attribute) {
  return x.rank() == 4 ? x : split_heads(x, positive_attribute(node, heads_attribute));
}

// The keys or the values, after those of the past.
Value with_past(const OnnxNode& node, size_t index) {
  const Value x = by_head(node, node.input(index), "kv_num_heads");
  return node.has_input(index + 3) ? concat({{node.input(index + 3), x}}, 2) : x;
}

// A mask that is too short hides the remaining keys.
void add_given_mask(Builder& b, AttentionLayer& layer, Value given) {
  if (given.dtype() == DType::kBool) {
    layer.hide_unless(given);
  } else {
    layer.masks.push_back(cast(given, layer.q.dtype()));
  }
  if (given.rank() == 0) return;
  Value& mask = layer.masks.back();
  need_at_least(b, layer.k.dim(2), mask.dim(-1), "the number of keys under this mask");
  Shape rest = mask.shape();
  rest.back() = layer.k.dim(2) - rest.back();
  const Value never = b.scalar(mask.dtype(), -std::numeric_limits<double>::infinity());
  mask = concat({{mask, broadcast_to(never, rest)}}, mask.rank() - 1);
}

// -1 for no limit.
int64_t window_size(const OnnxNode& node, std::string_view name) {
  const int64_t size = node.integer(name, -1);
  if (size < -1)
    fail(ErrorCode::kInvalidModel, "its {} must be at least -1, but is {}", name, size);
  return size;
}

// By is_causal, the windows and the number of keys that are not padding.
void hide_by_position(Builder& b, AttentionLayer& layer, const OnnxNode& node) {
  const Value always = b.scalar(DType::kBool, 1);
  Value visible = always;
  Value first = size_value(b, node.has_input(4) ? node.input(4).dim(2) : 0);
  if (node.has_input(6)) {
    const Dim batch = layer.q.dim(0);
    const Value lengths = reshape(shaped_as(as_indices(node.input(6)), {batch}, "nonpad_kv_seqlen"),
                                  {batch, 1, 1, 1});
    visible = map(kLess, b.add(Iota{layer.k.dim(2)}), lengths);
    first = lengths - size_value(b, layer.q.dim(2));
  }
  const int64_t left = window_size(node, "left_window_size");
  int64_t right = window_size(node, "right_window_size");
  if (node.integer("is_causal", 0) != 0) right = 0;
  const Value ahead = layer.distances(first);
  if (left >= 0) visible = map(kAnd, visible, map(kLessEqual, size_value(b, -left), ahead));
  if (right >= 0) visible = map(kAnd, visible, map(kLessEqual, ahead, size_value(b, right)));
  if (visible != always) layer.hide_unless(visible);
}

Results attention(Builder& b, const OnnxNode& node) {
  if (node.has_input(4) != node.has_input(5) || (node.has_input(4) && node.has_input(6))) {
    fail(ErrorCode::kInvalidModel,
         "past_key and past_value must come together, and without nonpad_kv_seqlen");
  }
  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) {
    fail(ErrorCode::kInvalidModel, "there is no qk_matmul_output_mode {}", stage);
  }
  AttentionLayer layer = {.q = by_head(node, float_input(node, 0), "q_num_heads"),
                          .k = with_past(node, 1),
                          .v = with_past(node, 2),
                          .softcap = std::max(node.real("softcap", 0), 0.0)};
  if (node.has("scale")) layer.scale = node.real("scale");
  if (node.has_input(3)) add_given_mask(b, layer, node.input(3));
  hide_by_position(b, layer, node);
  layer.nan_to_zero = !layer.masks.empty();

  const DType dtype = node.input(0).dtype();
  const Value y = node.input(0).rank() == 4 ? layer.result() : join_heads(layer.result());
  std::vector<Value> results = {cast(y, dtype), layer.k, layer.v};
  if (node.has_output(3)) {
    results.push_back(cast(layer.scores(static_cast<AttentionLayer::Stage>(stage)), dtype));
  }
  return results;
}

Value rotary_embedding(Builder& b, const OnnxNode& node) {
  const Value x = by_head(node, float_input(node, 0), "num_heads");
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  need_at_least(b, rotated, 0, "rotary_embedding_dim");
  const Dim pairs = floor_div(rotated != 0 ? rotated : x.dim(3), 2);
  const auto angles = [&](size_t index) {
    const Value given = float_input(node, index);
    need_rank(given, node.has_input(3) ? 2 : 3);
    const Value table = with_size(given, given.rank() - 1, pairs, "the rotation");
    return node.has_input(3) ? angles_at(table, as_indices(node.input(3)), pairs) : table;
  };
  const Value y = rotate(x, angles(1), angles(2), node.integer("interleaved", 0) != 0);
  return cast(node.input(0).rank() == 4 ? y : reshape(join_heads(y), node.input(0).shape()),
              node.input(0).dtype());
}

}  // namespace

std::vector<Operator> attention_operators() {
  return {{"Attention", attention}, {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace quench::onnx
