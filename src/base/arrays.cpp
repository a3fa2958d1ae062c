#include "base/arrays.h"

#include <bit>
#include <cstring>
#include <utility>

#include "base/checked.h"

namespace quench {
namespace {

// One axis of a copy, with its strides in the source and in the result.
struct CopyAxis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

// At least two axes, each as long as it can be.
std::vector<CopyAxis> copy_axes(const Extents& shape, std::span<const int64_t> strides) {
  const Extents dense = dense_strides(shape);
  std::vector<CopyAxis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    CopyAxis axis = {shape[i], strides[i], dense[i]};
    if (!axes.empty() && axes.back().from == axis.from * axis.size) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  while (axes.size() < 2) axes.insert(axes.begin(), CopyAxis());
  return axes;
}

constexpr int64_t kBlockElements = 4096;

template <class T>
void copy_plane(const T* from, T* to, CopyAxis outer, CopyAxis inner) {
  // A short inner loop, as in weights packed by fours, would spend its time on starting.
  constexpr int64_t kShort = 8;
  if (inner.size < kShort && outer.size > inner.size) std::swap(outer, inner);
  // A weight's rows lie a multiple of 1024 bytes apart, and so compete for a few cache sets.
  // Walking down a column would fetch each line once per element, so the rows are brought together
  // first.
  T staged[kBlockElements];
  if (outer.from == 1 && inner.from > outer.size && outer.size >= kShort) {
    for (int64_t j = 0; j < inner.size; ++j) {
      std::copy_n(from + j * inner.from, outer.size, staged + j * outer.size);
    }
    from = staged;
    inner.from = outer.size;
  }
  for (int64_t i = 0; i < outer.size; ++i) {
    const T* source = from + i * outer.from;
    T* result = to + i * outer.to;
    if (inner.from == 1 && inner.to == 1) {
      std::copy_n(source, inner.size, result);
    } else {
      for (int64_t j = 0; j < inner.size; ++j) result[j * inner.to] = source[j * inner.from];
    }
  }
}

template <class T>
void copy_block(const T* from, T* to, std::span<const CopyAxis> axes) {
  if (axes.size() == 2) return copy_plane(from, to, axes[0], axes[1]);
  for (int64_t i = 0; i < axes[0].size; ++i) {
    copy_block(from + i * axes[0].from, to + i * axes[0].to, axes.subspan(1));
  }
}

// Halves the copy until a block fits the cache. The axis to halve is the one that reaches furthest
// on its denser side, so blocks keep whole cache lines of both the source and the result.
template <class T>
void copy_in_blocks(const T* from, T* to, std::span<CopyAxis> axes, int64_t count) {
  if (count <= kBlockElements) return copy_block<T>(from, to, axes);
  CopyAxis& axis = *std::ranges::max_element(axes, {}, [](const CopyAxis& a) {
    return (a.size - 1) * (a.from == 0 ? a.to : std::min(std::abs(a.from), a.to));
  });
  const int64_t size = axis.size;
  // A power of two, so that blocks start where cache lines do.
  const auto first = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size - 1)));
  axis.size = first;
  copy_in_blocks(from, to, axes, count / size * first);
  axis.size = size - first;
  copy_in_blocks(from + first * axis.from, to + first * axis.to, axes, count / size * axis.size);
  axis.size = size;
}

template <class T>
Tensor converted(DType from, DType to, Extents shape, std::span<const T> values) {
  Tensor tensor(to, std::move(shape));
  if (std::cmp_not_equal(tensor.size(), values.size())) {
    fail(ErrorCode::kInvalidModel, "the shape {} holds {} values, but {} are given",
         to_string(tensor.shape()), tensor.size(), values.size());
  }
  converter(from, to)(values.data(), tensor.mutable_data(), tensor.size());
  return tensor;
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor, DType dtype) {
  std::vector<T> values(tensor.size());
  converter(tensor.dtype(), dtype)(tensor.data(), values.data(), tensor.size());
  return values;
}

}  // namespace

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  converter(tensor.dtype(), dtype)(tensor.data(), result.mutable_data(), tensor.size());
  return result;
}

Tensor tensor_of(DType dtype, Extents shape, std::span<const double> values) {
  return converted(DType::kF64, dtype, std::move(shape), values);
}

Tensor integer_tensor_of(DType dtype, Extents shape, std::span<const int64_t> values) {
  return converted(DType::kI64, dtype, std::move(shape), values);
}

std::vector<double> to_doubles(const Tensor& tensor) {
  return to_vector<double>(tensor, DType::kF64);
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
  return to_vector<int64_t>(tensor, DType::kI64);
}

Extents dense_strides(std::span<const int64_t> shape) {
  Extents strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

Tensor strided_copy(const Tensor& source, Extents shape, std::span<const int64_t> strides,
                    int64_t offset) {
  Tensor result(source.dtype(), std::move(shape));
  if (result.size() == 0) return result;
  std::vector<CopyAxis> axes = copy_axes(result.shape(), strides);
  visit_width(size_of(source.dtype()), [&]<class T>(T) {
    copy_in_blocks<T>(source.elements<T>().data() + offset, result.mutable_elements<T>().data(),
                      axes, result.size());
  });
  return result;
}

Tensor transposed(const Tensor& source, std::span<const int64_t> permutation) {
  const Extents dense = dense_strides(source.shape());
  Extents shape;
  Extents strides;
  for (const int64_t axis : permutation) {
    shape.push_back(source.shape()[axis]);
    strides.push_back(dense[axis]);
  }
  return strided_copy(source, shape, strides);
}

Tensor concatenate(std::span<const Tensor> pieces, int axis) {
  Extents shape = pieces[0].shape();
  shape[axis] = 0;
  for (const Tensor& piece : pieces) shape[axis] = checked_add(shape[axis], piece.shape()[axis]);
  Tensor result(pieces[0].dtype(), shape);
  if (result.size() == 0) return result;
  const auto outer = static_cast<size_t>(element_count(std::span(shape).first(axis)));
  std::byte* to = result.mutable_data();
  for (size_t i = 0; i < outer; ++i) {
    for (const Tensor& piece : pieces) {
      const size_t run = piece.byte_size() / outer;
      to = std::copy_n(piece.data() + i * run, run, to);
    }
  }
  return result;
}

bool identical(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.size() == 0 || a.data() == b.data() ||
          std::memcmp(a.data(), b.data(), a.byte_size()) == 0);
}

}  // namespace quench
