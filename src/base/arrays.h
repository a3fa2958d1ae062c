// Making, converting and rearranging dense tensors.
#pragma once

#include <algorithm>
#include <vector>

#include "base/dtype.h"
#include "base/fail.h"

namespace quench {

// The tensor itself when it already has that type.
Tensor cast(const Tensor& tensor, DType dtype);

// `values` converted to `dtype`.
Tensor tensor_of(DType dtype, Extents shape, std::span<const double> values);
Tensor integer_tensor_of(DType dtype, Extents shape, std::span<const int64_t> values);

std::vector<double> to_doubles(const Tensor& tensor);
std::vector<int64_t> to_integers(const Tensor& tensor);

// Element strides of a dense row-major array.
Extents dense_strides(std::span<const int64_t> shape);

// result[i] = source.flat[offset + sum over axes of i[axis] * strides[axis]].
// The caller vouches that this stays inside `source`.
Tensor strided_copy(const Tensor& source, Extents shape, std::span<const int64_t> strides,
                    int64_t offset = 0);

// Axis i of the result is axis permutation[i] of `source`.
Tensor transposed(const Tensor& source, std::span<const int64_t> permutation);

// The pieces must agree in type and in every other axis.
Tensor concatenate(std::span<const Tensor> pieces, int axis);

// Equal in type, shape and every bit.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace quench
