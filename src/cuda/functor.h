// The part of a kernel that a caller writes: scalar code over a space of rows by columns. The
// kernel decides how operands are fetched and results stored.
#pragma once

#include <string>
#include <vector>

#include "base/dtype.h"
#include "cuda/kernels/parameters.cuh"

namespace quench::cuda {

inline int bytes_of(DType dtype) { return static_cast<int>(size_of(dtype)); }

// Which element of an array belongs to a row and column, if its rows follow each other.
enum class Span {
  kOne,         // [0]
  kPerRow,      // [row]
  kPerColumn,   // [column]
  kPerElement,  // [row * columns + column]
  kPointer,     // the functor reads the array itself: slower, but any view will do
};

// The most neighbouring elements that a thread reads or writes together.
inline constexpr int kLongestRun = 8;

struct Array {
  DType element;
  Span span = Span::kPerElement;
  // In elements, of its address and of what `start` gives. Per column, it cannot be less.
  int alignment = kLongestRun;
  // Per row or per element: unless empty, the index of a row's first element, as an expression in
  // `row` and `arguments`.
  std::string start = {};
  // It may then be read while earlier kernels of the stream still run.
  bool is_constant = false;

  bool operator==(const Array&) const = default;
};

// `body` is CUDA C++, and may call the functions of kernels/functor.cuh and kernels/scalar.cuh. It
// has the FunctorArguments as `arguments`. At a point `x`, get<i>(x) is operand i, as a float if it
// is a narrower one; there are also x.row and x.column. A float that is stored in 8 or 16 bits is
// rounded to nearest even, and in 8 bits it saturates.
//
// As an epilogue it has `sum` and `x`, and returns its output, or results(first, second, ..):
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
// dropped.
struct Functor {
  std::vector<Array> operands;
  // Per element; in the row kernel, also per row.
  std::vector<Array> outputs;
  std::string body;
};

// The bytes that all operands of that span take at one point.
int operand_bytes(const Functor& functor, Span span);

// The longest run that divides `columns` and stores at most 16 bytes of any output: beyond that,
// each store would write half sectors.
int longest_run(const Functor& functor, int64_t columns = 0);

// Fails unless it has outputs, all per element.
void check_epilogue(const Functor& epilogue);

// Fails unless every array has an address, aligned as it says.
void check_arguments(const Functor& functor, const FunctorArguments& arguments);

// Fails unless a size fits the 32-bit indices that kernels use, with room for a tile's overhang.
int checked_size(int64_t size, std::string_view what);

void check_aligned(int64_t bytes, std::string_view what, int multiple = 16);

}  // namespace quench::cuda
