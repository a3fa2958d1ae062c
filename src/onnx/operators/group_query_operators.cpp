// ONNX Runtime's GroupQueryAttention, whose cache holds another number of tokens for each sequence.
#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators/attention.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

void refuse_extensions(const OnnxNode& node) {
  refuse_attribute(node, "sliding_window_cache");
  refuse_attribute(node, "qk_output");
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (node.text(name, "NONE") == "NONE") continue;
    fail(ErrorCode::kUnsupported, "its attribute {} is not supported", name);
  }
  size_t index = 12;
  for (const auto* name :
       {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"}) {
    refuse_input(node, index++, name);
  }
}

// Without a key, the first input holds all three.
AttentionLayer projections(const OnnxNode& node) {
  const Dim heads = positive_attribute(node, "num_heads");
  const Dim key_heads = positive_attribute(node, "kv_num_heads");
  if (node.has_input(1)) {
    return {split_heads(float_input(node, 0), heads), split_heads(float_input(node, 1), key_heads),
            split_heads(float_input(node, 2), key_heads)};
  }
  const Value all = split_heads(float_input(node, 0), heads + 2 * key_heads);
  return {slice(all, {1, 0, heads}), slice(all, {1, heads, key_heads}),
          slice(all, {1, heads + key_heads, key_heads})};
}

// A cache of `capacity` tokens: `cached` [B, 1, 1] of the past, then the fresh ones, then zeros.
Value appended(Value past, Value fresh, Value cached, const Dim& capacity) {
  Builder& b = fresh.builder();
  const Value all = pad(concat({{past, fresh}}, 2), 2, 0, 1);
  const Dim heads = all.dim(0) * all.dim(1);
  const Value place = b.add(Iota{capacity});
  const Value later =
      map(kMin, place - cached, size_value(b, fresh.dim(2))) + size_value(b, past.dim(2));
  const Value head = reshape(b.add(Iota{heads}), {all.dim(0), all.dim(1), 1});
  const Value rows =
      head * size_value(b, all.dim(2)) + select(map(kLess, place, cached), place, later);
  return gather(reshape(all, {heads * all.dim(2), all.dim(3)}), rows, 0);
}

// A sink takes part in the softmax as one more key would, whose value is zero.
void add_sinks(AttentionLayer& layer, Value sinks) {
  Builder& b = sinks.builder();
  const Dim keys = layer.k.dim(2);
  layer.k = pad(layer.k, 2, 0, 1);
  layer.v = pad(layer.v, 2, 0, 1);
  for (Value& mask : layer.masks) mask = pad(mask, mask.rank() - 1, 0, 1);
  const Value is_sink = map(kEqual, b.add(Iota{keys + 1}), size_value(b, keys));
  layer.masks.insert(layer.masks.begin(), select(is_sink, sinks, filled(sinks, 0)));
}

// `cached` and `lengths` count each sequence's tokens before and after this run, as [B, 1, 1, 1].
void add_masks(Builder& b, AttentionLayer& layer, const OnnxNode& node, Value cached,
               Value lengths) {
  const Dim keys = layer.k.dim(2);
  const Value ahead = layer.distances(cached);
  Value visible = map(kLess, b.add(Iota{keys}), lengths);
  if (node.integer("causal", 1) != 0)
    visible = map(kAnd, visible, map(kLessEqual, ahead, filled(ahead, 0)));
  if (const int64_t window = node.integer("local_window_size", -1); window > 0) {
    visible = map(kAnd, visible, map(kLess, size_value(b, -window), ahead));
  }
  if (node.has_input(10)) {
    const Value bias = float_input(node, 10);
    need_rank(bias, 4);
    layer.masks.push_back(columns(pad(bias, 3, 0, max(keys - bias.dim(3), 0)), 0, keys));
  }
  layer.hide_unless(visible);
  layer.nan_to_zero = true;
  const Dim heads = layer.q.dim(1);
  if (node.has_input(11)) {
    add_sinks(layer,
              reshape(shaped_as(float_input(node, 11), {heads}, "head_sink"), {heads, 1, 1}));
  } else if (node.integer("smooth_softmax", 0) == 1) {
    add_sinks(layer, b.scalar(layer.q.dtype(), 0));
  }
}

void rotate_projections(Builder& b, AttentionLayer& layer, const OnnxNode& node, Value cached) {
  need_rank(node.input(7), 2);
  const Dim pairs = node.input(7).dim(1);
  const Value places = node.has_input(9)
                           ? as_indices(node.input(9))
                           : reshape(cached, {layer.q.dim(0), 1}) + b.add(Iota{layer.q.dim(2)});
  const Value cosines = angles_at(float_input(node, 7), places, pairs);
  const Value sines = angles_at(float_input(node, 8), places, pairs);
  for (Value* x : {&layer.q, &layer.k}) {
    *x = rotate(*x, cosines, sines, node.integer("rotary_interleaved", 0) != 0);
  }
}

Results group_query_attention(Builder& b, const OnnxNode& node) {
  refuse_extensions(node);
  AttentionLayer layer = projections(node);
  if (node.real("scale", 0) != 0) layer.scale = node.real("scale");
  layer.softcap = std::max(node.real("softcap", 0), 0.0);
  const bool has_past = node.has_input(3) || node.has_input(4);
  const auto past = [&](size_t index, Value fresh) {
    const Value x = has_past ? float_input(node, index) : slice(fresh, {2, 0, 0});
    need_rank(x, 4);
    return with_size(x, 2, has_past ? node.input(3).dim(2) : 0, "the past");
  };
  const Dim batch = layer.q.dim(0);
  const Dim room = past(3, layer.k).dim(2);
  const Dim capacity = max(room, size_input(node, 6));
  need_at_least(b, capacity, layer.k.dim(2), "total_sequence_length");
  const Value lengths = within(reshape(node.input(5), {batch, 1, 1, 1}), 0, capacity - 1) + 1;
  // In a first prompt, short sequences are padded on the right.
  const Value cached =
      within(map(kMax, lengths - size_value(b, layer.k.dim(2)), size_value(b, 0)), 0, room);
  if (node.integer("do_rotary", 0) != 0) rotate_projections(b, layer, node, cached);
  layer.k = appended(past(3, layer.k), layer.k, entry(cached, 1, 0), capacity);
  layer.v = appended(past(4, layer.v), layer.v, entry(cached, 1, 0), capacity);

  const DType dtype = node.input(0).dtype();
  const Value present_key = cast(layer.k, dtype);
  const Value present_value = cast(layer.v, dtype);
  add_masks(b, layer, node, cached, lengths);
  return std::vector{cast(join_heads(layer.result()), dtype), present_key, present_value};
}

}  // namespace

std::vector<Operator> group_query_operators() {
  return {{"com.microsoft.GroupQueryAttention", group_query_attention}};
}

}  // namespace quench::onnx
