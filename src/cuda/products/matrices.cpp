#include "cuda/products/matrices.h"

#include "cuda/functor.h"
#include "cuda/steps.h"

namespace quench::cuda {
namespace {

// A size, and both operands' strides along it.
struct Axis {
  int64_t size = 1;
  int64_t a = 0;
  int64_t b = 0;
};

// Innermost first. The first are the rows, with the batches that continue them and share one `b`.
std::vector<Axis> outer_axes(const BoundAccess& a, const BoundAccess& b) {
  const size_t row_axis = a.shape.size() - 2;
  std::vector<Axis> axes = {{a.shape[row_axis], a.strides[row_axis], 0}};
  for (size_t axis = row_axis; axis-- > 0;) {
    const Axis next = {a.shape[axis], a.strides[axis], b.shape.size() > 2 ? b.strides[axis] : 0};
    Axis& last = axes.back();
    if (next.size == 1) continue;
    if (last.size == 1 && next.b == 0) {
      last = next;
    } else if (next.a == last.a * last.size && next.b == last.b * last.size) {
      last.size *= next.size;
    } else {
      axes.push_back(next);
    }
  }
  return axes;
}

}  // namespace

PlainProductParameters Matrices::in(const StepCall& call) const {
  PlainProductParameters parameters = shape;
  parameters.a.address += call.inputs[a_input];
  parameters.b.address += call.inputs[b_input];
  return parameters;
}

std::optional<Matrices> matrices_of(const StepRequest& request) {
  const Anchor& anchor = *request.step->program.anchor;
  const Operand& left = anchor.operands[0];
  const Operand& right = anchor.operands[1];
  const BoundAccess a = bound_access(left, request.sizes);
  BoundAccess b = bound_access(right, request.sizes);
  const std::optional<Const>& constant = request.step->constants[right.input];
  const bool is_packed = constant && !constant->layout.empty();
  if (is_packed) b.strides = {1, b.shape[0]};
  std::vector<Axis> axes = outer_axes(a, b);
  if (axes.size() > 3) return std::nullopt;
  axes.resize(3);
  const auto address = [](const BoundAccess& access, DType dtype) -> Address {
    return access.offset * bytes_of(dtype);
  };
  const bool has_zero_point = left.dtype == DType::kU8 && right.dtype == DType::kI8;
  return Matrices{
      .shape = {.a = {address(a, left.dtype), axes[1].a, axes[0].a, a.strides.back(), axes[2].a},
                .b = {address(b, right.dtype), axes[1].b, b.strides.back(), b.strides.end()[-2],
                      axes[2].b},
                .batches = checked_size(axes[1].size * axes[2].size, "batches"),
                .rows = checked_size(axes[0].size, "rows"),
                .columns = checked_size(b.shape.back(), "columns"),
                .depth = checked_size(a.shape.back(), "terms in a sum"),
                .group_size = static_cast<int>(axes[1].size)},
      .a_input = left.input,
      .b_input = right.input,
      .a_dtype = left.dtype,
      .b_dtype = right.dtype,
      .zero_point = has_zero_point ? std::get<MatMul>(anchor.op).summing.zero_point : 0,
      .b_is_constant = constant.has_value(),
      .b_is_packed = is_packed,
      .is_static =
          left.access.shape.back().is_constant() && right.access.shape.back().is_constant()};
}

}  // namespace quench::cuda
