// ONNX Runtime's Attention, MultiHeadAttention and RotaryEmbedding.
#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/operators/attention.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// A list of each sequence's end. In one of 2 * batch, the starts follow; in one of 3 * batch + 2,
// offsets that say nothing more.
Value keys_within(Builder& b, Value list, const Dim& batch, const Dim& keys) {
  const Dim size = list.dim(0);
  b.require({Check::Relation::kEqual, (size - batch) * (size - 2 * batch) * (size - 3 * batch - 2),
             0, "a mask of one axis needs the size batch, 2 * batch or 3 * batch + 2"});
  const auto per_sequence = [&](Value all, const Dim& start) {
    return reshape(columns(all, start, batch), {batch, 1, 1, 1});
  };
  const Value key = b.add(Iota{keys});
  const Value before_end = map(kLess, key, per_sequence(list, 0));
  if (size == batch) return before_end;
  const Value starts = select(map(kEqual, size_value(b, size), size_value(b, 2 * batch)),
                              per_sequence(pad(list, 0, 0, batch), batch), size_value(b, 0));
  return map(kAnd, before_end, map(kLessEqual, starts, key));
}

Value visible_keys(Builder& b, const AttentionLayer& layer, Value mask) {
  const Dim queries = layer.q.dim(2);
  const Dim keys = layer.k.dim(2);
  if (mask.rank() == 1) return keys_within(b, mask, layer.q.dim(0), keys);
  if (mask.rank() == 2) {
    mask = reshape(mask, {mask.dim(0), 1, 1, mask.dim(1)});
  } else if (mask.rank() == 3) {
    mask = split_axis(mask, 1, 1);
  } else {
    // It covers the longest sequence.
    need_rank(mask, 4);
    mask = columns(slice(mask, {2, keys - queries, queries}), 0, keys);
  }
  return map(kLess, filled(mask, 0), mask);
}

// The bias is input 5 of both operators.
void add_scale_and_masks(Builder& b, AttentionLayer& layer, const OnnxNode& node, size_t mask,
                         const Dim& past) {
  if (node.real("scale", 0) != 0) layer.scale = node.real("scale");
  if (node.has_input(5)) layer.masks.push_back(float_input(node, 5));
  if (node.has_input(mask)) {
    layer.hide_unless(visible_keys(b, layer, as_indices(node.input(mask))),
                      node.real("mask_filter_value", -10000));
  }
  if (node.integer("unidirectional", 0) != 0) {
    // The last query sees all keys, even where there are more new keys than queries.
    const Value is_last =
        map(kEqual, positions(b, layer.q.dim(2), 0, 2), size_value(b, layer.q.dim(2) - 1));
    const Value first = select(is_last, size_value(b, layer.k.dim(2)), size_value(b, past));
    layer.hide_unless(map(kLessEqual, layer.distances(first), size_value(b, 0)));
  }
}

Results attention(Builder& /*b*/, const OnnxNode& node) {
  need_rank(node.input(1), 2);
  return attention_of_projections(node, product_of(float_input(node, 0), float_input(node, 1)),
                                  node.input(0).dtype());
}

// Queries, keys and values, each with its part of the bias, from any of the forms that they take.
AttentionLayer projections(const OnnxNode& node) {
  const int64_t heads = positive_attribute(node, "num_heads");
  std::vector<Value> parts;
  Dim offset = 0;
  const auto add = [&](Value x) {
    need_rank(x, 3);
    if (node.has_input(3)) {
      need_rank(node.input(3), 1);
      x = x + columns(float_input(node, 3), offset, x.dim(2));
    }
    offset = offset + x.dim(2);
    parts.push_back(split_heads(x, heads));
  };
  for (size_t index = 0; parts.size() < 3; ++index) {
    const Value x = float_input(node, index);
    if (x.rank() == 4 && index > 0) {
      parts.push_back(x);
    } else if (x.rank() == 5) {
      const int64_t count = 3 - std::ssize(parts);
      const Value packed = shaped_as(x, {x.dim(0), x.dim(1), heads, count, x.dim(4)}, "packing");
      for (int64_t i = 0; i < count; ++i) {
        add(reshape(entry(packed, 3, i), {x.dim(0), x.dim(1), heads * x.dim(4)}));
      }
    } else {
      add(x);
    }
  }
  return {parts[0], parts[1], parts[2]};
}

Results multi_head_attention(Builder& b, const OnnxNode& node) {
  refuse_input(node, 8, "past_sequence_length");
  refuse_input(node, 9, "cache_indirection");
  AttentionLayer layer = projections(node);
  const Dim new_keys = layer.k.dim(2);
  if (node.has_input(6) || node.has_input(7)) {
    layer.k = concat({{float_input(node, 6), layer.k}}, 2);
    layer.v = concat({{float_input(node, 7), layer.v}}, 2);
  }
  add_scale_and_masks(b, layer, node, 4, layer.k.dim(2) - new_keys);
  std::vector<Value> results = {join_heads(layer.result()), layer.k, layer.v};
  if (node.has_output(3)) results.push_back(layer.scores(AttentionLayer::Stage::kMasked));
  for (Value& result : results) result = cast(result, node.input(0).dtype());
  return results;
}

Value rotary_embedding(Builder& b, const OnnxNode& node) {
  refuse_attribute(node, "is_packed_batching");
  if (node.real("scale", 1) != 1)
    fail(ErrorCode::kUnsupported, "its attribute scale is not supported");
  const Value given = float_input(node, 0);
  need_rank(given, given.rank() == 4 ? 4 : 3);
  need_rank(node.input(2), 2);
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  need_at_least(b, rotated, 0, "rotary_embedding_dim");
  const Dim pairs = rotated != 0 ? rotated / 2 : node.input(2).dim(1);
  const Dim heads = rotated != 0 && given.rank() == 3 ? positive_attribute(node, "num_heads")
                                                      : floor_div(given.dim(2), 2 * pairs);
  const Value x = given.rank() == 4 ? given : split_heads(given, heads);
  Value places = as_indices(node.input(1));
  if (places.rank() < 2) places = reshape(places, {}) + positions(b, x.dim(2), 1, 2);
  const Value y =
      rotate(x, angles_at(float_input(node, 2), places, pairs),
             angles_at(float_input(node, 3), places, pairs), node.integer("interleaved", 0) != 0);
  return cast(given.rank() == 4 ? y : reshape(join_heads(y), given.shape()), node.input(0).dtype());
}

}  // namespace

Results attention_of_projections(const OnnxNode& node, Value all, DType dtype) {
  refuse_attribute(node, "do_rotary");
  refuse_attribute(node, "past_present_share_buffer");
  need_rank(all, 3);
  const int64_t heads = positive_attribute(node, "num_heads");
  Shape widths = to_shape(node.integers("qkv_hidden_sizes", {}));
  if (widths.empty()) widths.assign(3, floor_div(all.dim(2), 3));
  if (widths.size() != 3) fail(ErrorCode::kInvalidModel, "it needs three qkv_hidden_sizes");
  const Dim width = widths[0] + widths[1] + widths[2];
  all = with_size(all, 2, width, "the product with the weight");
  if (node.has_input(2)) all = all + shaped_as(float_input(node, 2), {width}, "the bias");
  AttentionLayer layer = {split_heads(columns(all, 0, widths[0]), heads),
                          split_heads(columns(all, widths[0], widths[1]), heads),
                          split_heads(columns(all, width - widths[2], widths[2]), heads)};
  if (node.has_input(4)) {
    need_rank(node.input(4), 5);
    const Value past = with_size(float_input(node, 4), 0, 2, "the past");
    layer.k = concat({{entry(past, 0, 0), layer.k}}, 2);
    layer.v = concat({{entry(past, 0, 1), layer.v}}, 2);
  }
  add_scale_and_masks(all.builder(), layer, node, 3, layer.k.dim(2) - layer.q.dim(2));
  std::vector<Value> results = {cast(join_heads(layer.result()), dtype)};
  if (node.has_output(1)) results.push_back(cast(stacked({{layer.k, layer.v}}, 0), dtype));
  return results;
}

std::vector<Operator> microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace quench::onnx
