// The part of a kernel that a caller writes: scalar code over a space of rows by columns. The
// kernel decides how operands are fetched and results stored.
#pragma once

#include <string>
#include <vector>

#include "base/dtype.h"
#include "cuda/kernels/parameters.cuh"

namespace quench::cuda {

inline int bytes_of(DType dtype) { return static_cast<int>(size_of(dtype)); }

// Which element of a dense array belongs to a row and column.
enum class Span {
  kOne,         // [0]
  kPerRow,      // [row]
  kPerColumn,   // [column]
  kPerElement,  // [row * columns + column]
  kPointer,     // the functor gets the array and indexes it itself: slower, but any view will do
};

struct Array {
  DType element;
  Span span = Span::kPerElement;
};

// `body` is CUDA C++, and may call the functions of kernels/functor.cuh. At a point `x`, get<i>(x)
// is operand i, as a float if it is a narrower one; there are also x.row, x.column and x.sizes[i].
// A float that is stored in 8 or 16 bits is rounded to nearest even, and in 8 bits it saturates.
//
// As the epilogue of a product or attention, it has `sum` and `x`, and returns its one output:
//
//   return fast_gelu(sum * get<0>(x) + get<1>(x));
//
// In the row kernel it has `row`, the Row of kernels/rows.cuh, and stores each output itself:
//
//   const float scale = row.largest([&](auto x) { return fabsf(get<0>(x)); }) / 127;
//   store<0>(row, [&](auto x) { return get<0>(x) / scale; });
//   store<1>(row, scale);
//
// It may run more than once for a point, and then with zeros for operands; those results are
// dropped. An output may be in the place of a per-element operand of its size that only the last
// store reads.
struct Functor {
  std::vector<Array> operands;
  // Per element; in the row kernel, also per row.
  std::vector<Array> outputs;
  std::string body;
};

// The bytes that all operands of that span take at one point.
int operand_bytes(const Functor& functor, Span span);

// Fails unless it has one output, per element.
void check_epilogue(const Functor& epilogue);

// Fails unless every array has an address that is a multiple of 16.
void check_arguments(const Functor& functor, const FunctorArguments& arguments);

// Fails unless a size fits the 32-bit indices that kernels use, with room for a tile's overhang.
int checked_size(int64_t size, std::string_view what);

void check_aligned(int64_t bytes, std::string_view what);

}  // namespace quench::cuda
