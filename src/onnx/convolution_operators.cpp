#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

// With auto_pad SAME, as many outputs as strides fit; the odd pad goes to the end if UPPER.
std::vector<Dim> conv_pads(const OnnxNode& node, const Conv& conv) {
  const size_t spatial = conv.strides.size();
  const std::string_view mode = node.text("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty())
    return to_shape(node.integers("pads", Extents(2 * spatial)));
  std::vector<Dim> pads(2 * spatial);
  if (mode == "VALID") return pads;
  if (mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    fail(ErrorCode::kInvalidModel, "there is no auto_pad {}", quote(mode));
  }
  for (size_t i = 0; i < spatial; ++i) {
    const Dim& size = node.input(0).shape()[i + 2];
    const Dim reach = (node.input(1).shape()[i + 2] - 1) * conv.dilations[i] + 1;
    const Dim total = max(floor_div(size - 1, conv.strides[i]) * conv.strides[i] + reach - size, 0);
    pads[i] = floor_div(mode == "SAME_UPPER" ? total : total + 1, 2);
    pads[i + spatial] = total - pads[i];
  }
  return pads;
}

Value conv(Builder& b, const OnnxNode& node) {
  const Value weights = node.input(1);
  need_rank(weights, std::max(weights.rank(), 3));
  need_rank(node.input(0), weights.rank());
  const Extents ones(weights.rank() - 2, 1);
  Conv op = {node.integers("strides", ones),
             node.integers("dilations", ones),
             {},
             node.integer("group", 1)};
  if (op.strides.size() != ones.size() || op.dilations.size() != ones.size()) {
    fail(ErrorCode::kInvalidModel, "it needs a stride and a dilation for each spatial axis");
  }
  op.pads = conv_pads(node, op);
  const Value x = with_size(node.input(0), 1, weights.dim(1) * op.groups, "the convolution");
  const Value result = b.add(op, {x, weights});
  if (!node.has_input(2)) return result;
  Shape per_channel(weights.rank() - 1, 1);
  per_channel[0] = weights.dim(0);
  return result + reshape(node.input(2), per_channel);
}

}  // namespace

std::vector<Operator> convolution_operators() { return {{"Conv", conv}}; }

}  // namespace quench::onnx
