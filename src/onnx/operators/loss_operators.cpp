// The two classification losses.
#include "ir/compose.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// `scores` are log probabilities, with the classes last.
Value loss_of(Builder& b, const OnnxNode& node, Value scores) {
  const Dim classes = scores.dim(-1);
  const Shape shape(scores.shape().begin(), scores.shape().end() - 1);
  const Dim count = product(shape);
  const Value given = reshape(shaped_as(as_indices(node.input(1)), shape, "the target"), {count});
  const Value ignored = node.has("ignore_index")
                            ? map(kEqual, given, size_value(b, node.integer("ignore_index")))
                            : b.scalar(DType::kBool, 0);
  const Value targets = within(select(ignored, filled(given, 0), given), 0, classes - 1);
  const Value places = b.add(Iota{count}) * size_value(b, classes) + targets;
  const Value chosen = gather(reshape(scores, {count * classes}), places, 0);

  Value weights = filled(chosen, 1);
  if (node.has_input(2)) {
    weights = gather(shaped_as(float_input(node, 2), {classes}, "the weight"), targets, 0);
  }
  const auto counted = [&](Value x) { return select(ignored, filled(x, 0), x); };
  const auto total = [](Value x) { return reshape(row_reduce(kAdd, x), {}); };
  const Value losses = counted(map(kNegate, chosen) * weights);
  switch (choice_of(node, "reduction", {"mean", "sum", "none"})) {
    case 0:
      return total(losses) / total(counted(weights));
    case 1:
      return total(losses);
    default:
      return reshape(losses, shape);
  }
}

Value negative_log_likelihood_loss(Builder& b, const OnnxNode& node) {
  return cast(loss_of(b, node, to_channels_last(float_input(node, 0))), node.input(0).dtype());
}

Results softmax_cross_entropy_loss(Builder& b, const OnnxNode& node) {
  const Value x = to_channels_last(float_input(node, 0));
  const Value shifted = x - row_reduce(kMax, x);
  // The largest term, 1, is kept out of the sum, where it would round a small loss away.
  const Value is_largest = map(kEqual, shifted, filled(shifted, 0));
  const Value others = row_reduce(kAdd, select(is_largest, filled(x, 0), map(kExp, shifted)));
  const Value ties = row_reduce(kAdd, cast(is_largest, x.dtype())) + -1;
  const Value scores = shifted - map(kLog1p, others + ties);
  const DType dtype = node.input(0).dtype();
  return std::vector{cast(loss_of(b, node, scores), dtype), cast(channels_first(scores), dtype)};
}

}  // namespace

std::vector<Operator> loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", negative_log_likelihood_loss},
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss},
  };
}

}  // namespace quench::onnx
