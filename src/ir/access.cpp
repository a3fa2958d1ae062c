#include "ir/access.h"

#include "base/checked.h"
#include "ir/infer.h"

namespace quench {
namespace {

// Evenly spaced elements.
struct Run {
  Dim size;
  Dim stride;
};

// Outermost first, each as long as it can be.
std::vector<Run> runs_of(const Access& access) {
  std::vector<Run> runs;
  for (size_t axis = 0; axis < access.shape.size(); ++axis) {
    const Run next = {access.shape[axis], access.strides[axis]};
    if (next.size == 1) continue;
    if (!runs.empty() && runs.back().stride == next.stride * next.size) {
      runs.back() = {runs.back().size * next.size, next.stride};
    } else {
      runs.push_back(next);
    }
  }
  if (runs.empty()) runs.push_back({1, 1});
  return runs;
}

std::optional<Access> reshaped(const Access& access, const Shape& shape) {
  std::vector<Run> runs = runs_of(access);
  Access result = {shape, std::vector<Dim>(shape.size()), access.offset};
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (runs.size() > 1 && runs.back().size == 1) runs.pop_back();
    Run& run = runs.back();
    result.strides[axis] = run.stride;
    run.stride = run.stride * shape[axis];
    // The outermost run takes whatever is left: Reshape's own check vouches for the total.
    if (runs.size() == 1) continue;
    const std::optional<Dim> rest = exact_div(run.size, shape[axis]);
    if (!rest) return std::nullopt;
    run.size = *rest;
  }
  if (runs.size() > 1 && product(shape) != product(access.shape)) return std::nullopt;
  return result;
}

}  // namespace

Access Access::dense(const Shape& shape) {
  Access access = {shape, std::vector<Dim>(shape.size(), 1)};
  for (size_t axis = shape.size(); axis > 1; --axis) {
    access.strides[axis - 2] = access.strides[axis - 1] * shape[axis - 1];
  }
  return access;
}

std::optional<Access> Access::then(const Op& view) const {
  if (const auto* reshape = std::get_if<Reshape>(&view)) return reshaped(*this, reshape->shape);
  Access result = *this;
  if (const auto* transpose = std::get_if<Transpose>(&view)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      result.shape[axis] = shape[transpose->permutation[axis]];
      result.strides[axis] = strides[transpose->permutation[axis]];
    }
  } else if (const auto* broadcast = std::get_if<Broadcast>(&view)) {
    result.shape = broadcast->shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      // Zero for a size of 1, even if that is only known at run time.
      if (shape[axis] != result.shape[axis])
        result.strides[axis] = strides[axis] * min(shape[axis] - 1, 1);
    }
  } else if (const auto* slice = std::get_if<Slice>(&view)) {
    result.offset = offset + slice->start * strides[slice->axis];
    result.shape[slice->axis] = slice->size;
    result.strides[slice->axis] = strides[slice->axis] * slice->step;
  } else {
    const auto& window = std::get<Window>(view);
    const int64_t axis = window.axis;
    result.shape[axis] = window_count(shape[axis], window);
    result.strides[axis] = strides[axis] * window.stride;
    result.shape.insert(result.shape.begin() + axis + 1, window.size);
    result.strides.insert(result.strides.begin() + axis + 1, strides[axis] * window.dilation);
  }
  return result;
}

std::optional<Access> access_of(const Graph& graph, ValueId value) {
  std::vector<const Op*> views;
  for (; is_view(graph.producer(value).op); value = graph.producer(value).inputs[0]) {
    views.push_back(&graph.producer(value).op);
  }
  std::optional<Access> access = Access::dense(graph.type(value).shape);
  for (auto view = views.rbegin(); access && view != views.rend(); ++view)
    access = access->then(**view);
  return access;
}

BoundAccess bind(const Access& access, const Bindings& bindings, int64_t base_size) {
  BoundAccess bound = {evaluate(access.shape, bindings), evaluate(access.strides, bindings),
                       access.offset.evaluate(bindings)};
  if (element_count(bound.shape) == 0) return {bound.shape, Extents(bound.shape.size()), 0};
  int64_t lowest = bound.offset;
  int64_t highest = bound.offset;
  for (size_t axis = 0; axis < bound.shape.size(); ++axis) {
    int64_t& end = bound.strides[axis] < 0 ? lowest : highest;
    end = checked_add(end, checked_multiply(bound.shape[axis] - 1, bound.strides[axis]));
  }
  if (lowest < 0 || highest >= base_size) {
    fail(ErrorCode::kInvalidInput, "a view of shape {} reads elements {} to {} of a tensor of {}",
         to_string(bound.shape), lowest, highest, base_size);
  }
  return bound;
}

}  // namespace quench
