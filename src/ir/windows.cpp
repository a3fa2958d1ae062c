#include "ir/windows.h"

#include "ir/compose.h"
#include "ir/infer.h"

namespace quench {
namespace {

Value padded(Value x, int64_t axis, const Dim& before, const Dim& after, Value fill) {
  const auto margin = [&](const Dim& size) {
    Shape shape = x.shape();
    shape[axis] = size;
    return broadcast_to(fill, shape);
  };
  return concat({{margin(before), x, margin(after)}}, axis);
}

Value windows_along(Value x, const Window& window) {
  if (!is_one_window(x.dim(window.axis), window)) return x.builder().add(window, {x});
  Shape shape = x.shape();
  shape.insert(shape.begin() + window.axis, 1);
  return reshape(x, shape);
}

}  // namespace

Value channels_last(Value x) { return move_axis(x, 1, x.rank() - 1); }

Value channels_first(Value x) { return move_axis(x, x.rank() - 1, 1); }

Sliding plain_sliding(Shape kernel) {
  const Extents ones(kernel.size(), 1);
  return {std::move(kernel), ones, ones, std::vector<Dim>(2 * ones.size())};
}

Value windows_of(Value x, const Sliding& sliding, Value fill) {
  const int spatial = x.rank() - 2;
  for (int i = 0; i < spatial; ++i)
    x = padded(x, i + 1, sliding.pads[i], sliding.pads[i + spatial], fill);
  for (int i = spatial - 1; i >= 0; --i)
    x = windows_along(x, {i + 1, sliding.kernel[i], sliding.strides[i], sliding.dilations[i]});
  // [N, (position, tap).., C]
  Extents order = {0};
  Shape shape = {x.dim(0)};
  for (int i = 0; i < spatial; ++i) {
    order.push_back(1 + 2 * i);
    shape.push_back(x.dim(1 + 2 * i));
  }
  for (int i = 0; i < spatial; ++i) order.push_back(2 + 2 * i);
  order.push_back(x.rank() - 1);
  shape.insert(shape.end(), {product(sliding.kernel), x.dim(-1)});
  return reshape(transpose(x, order), shape);
}

bool is_depthwise(const Conv& op, const Shape& x, const Shape& weights) {
  return op.groups > 1 && x.back() == op.groups && weights.back() == op.groups;
}

}  // namespace quench
