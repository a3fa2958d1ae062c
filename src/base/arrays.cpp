#include "base/arrays.h"

#include <cstring>
#include <utility>

#include "base/checked.h"

namespace quench {
namespace {

// Copies the last two axes in square tiles, so that a transposed source stays in the cache.
template <class T>
void copy_plane(const T* from, T* to, int64_t rows, int64_t columns, int64_t row_stride,
                int64_t column_stride) {
  if (column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i)
      std::copy_n(from + i * row_stride, columns, to + i * columns);
    return;
  }
  const int64_t tile = column_stride == 0 ? columns : 32;
  for (int64_t first = 0; first < columns; first += tile) {
    const int64_t last = std::min(columns, first + tile);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = first; j < last; ++j) {
        to[i * columns + j] = from[i * row_stride + j * column_stride];
      }
    }
  }
}

template <class T>
T* copy_axes(const T* from, T* to, std::span<const int64_t> shape,
             std::span<const int64_t> strides) {
  if (shape.size() == 2) {
    copy_plane(from, to, shape[0], shape[1], strides[0], strides[1]);
    return to + shape[0] * shape[1];
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    to = copy_axes(from + i * strides[0], to, shape.subspan(1), strides.subspan(1));
  }
  return to;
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
  Extents extents = {1, 1};
  Extents steps = {0, 0};
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (result.shape()[axis] == 1) continue;
    extents.push_back(result.shape()[axis]);
    steps.push_back(strides[axis]);
  }
  visit_width(size_of(source.dtype()), [&]<class T>(T) {
    copy_axes<T>(source.elements<T>().data() + offset, result.mutable_elements<T>().data(), extents,
                 steps);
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
