#include "runtime/prelude.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arrays.h"
#include "base/checked.h"
#include "lower/lower.h"
#include "lower/target.h"

namespace quench {
namespace {

// Each new window costs some milliseconds, and each key of filler as much as a real one.
constexpr uint64_t kLeastGrowth = 256;
constexpr uint64_t kWindowsPerDoubling = 4;

// With `count` hidden keys ahead of the last.
Tensor with_filler(const Tensor& mask, int64_t count) {
  Extents shape = mask.shape();
  const int64_t size = static_cast<int64_t>(size_of(mask.dtype()));
  const int64_t past = (shape.back() - 1) * size;
  shape.back() += count;
  Tensor filled(mask.dtype(), shape);
  const Tensor hidden = tensor_of(mask.dtype(), {count}, std::vector(count, -HUGE_VAL));
  std::byte* to = filled.mutable_data();
  for (const std::byte* row = mask.data(); row < mask.data() + mask.byte_size();
       row += past + size) {
    to = std::copy_n(row, past, to);
    to = std::copy_n(hidden.data(), hidden.byte_size(), to);
    to = std::copy_n(row + past, size, to);
  }
  return filled;
}

}  // namespace

Prelude::Prelude(const SplitStep& step, DecoderInputs inputs)
    : inputs_(std::move(inputs)),
      is_mask_(step.is_mask),
      plan_(lower(step.prelude, *local_backend())),
      runner_(plan_, choices_, 1) {}

std::vector<Extents> Prelude::shapes_at(std::span<const Tensor> inputs, int64_t window) const {
  std::vector<Extents> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  if (inputs_.mask) shapes[*inputs_.mask][1] = window + shapes[inputs_.tokens][1];
  for (const size_t past : inputs_.pasts) shapes[past][0] = window;
  return shapes;
}

int64_t Prelude::window_for(std::span<const Tensor> inputs, int64_t length) const {
  const std::vector<const Node*> nodes = plan_.graph.inputs();
  // Attention with a sliding window drops the oldest keys, of which the filler would take the
  // place.
  const auto sees_all = [&](int64_t past) {
    Bindings sizes;
    const std::vector<Extents> shapes = shapes_at(inputs, past);
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (size_t axis = 0; axis < shapes[i].size(); ++axis) {
        if (const std::string* name = nodes[i]->as<Input>()->shape[axis].symbol_name())
          sizes[*name] = shapes[i][axis];
      }
    }
    for (size_t i = 0; i < is_mask_.size(); ++i) {
      const Shape& shape = plan_.graph.type(plan_.graph.outputs[i].value).shape;
      if (is_mask_[i] && shape.back().evaluate(sizes) != past + 1) return false;
    }
    return true;
  };
  const uint64_t growth =
      std::max(kLeastGrowth, std::bit_floor(static_cast<uint64_t>(length)) / kWindowsPerDoubling);
  const int64_t window = round_up(length + 1, static_cast<int64_t>(growth)) - 1;
  return sees_all(length) && sees_all(window) ? window : length;
}

std::vector<Tensor> Prelude::main_inputs(std::span<const Tensor> inputs, int64_t window) {
  const int64_t filler = window - inputs[inputs_.pasts[0]].shape()[0];
  std::vector<Extents> shapes = shapes_at(inputs, window);
  std::vector<Tensor> result;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_read = i == inputs_.tokens || std::ranges::count(inputs_.pasts, i) > 0;
    if (!is_read) shapes[i].insert(shapes[i].begin(), 0);
    result.emplace_back(inputs[i].dtype(), std::move(shapes[i]), inputs[i].data());
  }
  const std::span<const Tensor> outputs = runner_.run_at(inputs, {});
  for (size_t i = 0; i < outputs.size(); ++i)
    result.push_back(is_mask_[i] && filler > 0 ? with_filler(outputs[i], filler) : outputs[i]);
  return result;
}

}  // namespace quench
