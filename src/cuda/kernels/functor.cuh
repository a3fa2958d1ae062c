// What a generated functor is written in. cuda/functor.h describes it from the host's side.
#pragma once

#include "fault.cuh"
#include "memory.cuh"
#include "scalar.cuh"

namespace quench::cuda {

enum class Span { kOne, kPerRow, kPerColumn, kPerElement, kPointer };

// An array whose rows do not follow each other derives from this, and has a function start().
template <class Stored, Span kHow, int kAlignedTo, bool kRowsFollow, bool kNeverWritten>
struct Array {
  using Element = Stored;
  static constexpr Span kSpan = kHow;
  static constexpr int kAlignment = kAlignedTo;
  static constexpr bool kDense = kRowsFollow;
  static constexpr bool kConstant = kNeverWritten;
};

template <class Operand>
using ValueOf = Wide<typename Operand::Element>;

template <class Operand>
constexpr bool kVariesAlongRow =
    Operand::kSpan == Span::kPerColumn || Operand::kSpan == Span::kPerElement;

// The operands' values at one row and column.
template <class Operands, class Index = int>
struct Point {
  Wrapped<ValueOf, Operands> values;
  Index row;
  Index column;
};

template <int kIndex, class Operands, class Index>
QUENCH_INLINE auto get(const Point<Operands, Index>& x) {
  return item<kIndex>(x.values);
}

// The index of the element that belongs to the row's first column.
template <class AnyArray, class Index>
QUENCH_INLINE i64 row_start(const FunctorArguments& arguments, Index row, i64 columns) {
  if constexpr (!AnyArray::kDense) {
    return AnyArray::start(arguments, row);
  } else if constexpr (AnyArray::kSpan == Span::kPerElement) {
    return row * columns;
  } else {
    return AnyArray::kSpan == Span::kPerRow ? row : 0;
  }
}

// An operand that is the same all along a row.
template <int kIndex, class Operand, class Index>
QUENCH_INLINE ValueOf<Operand> load_for_row(const FunctorArguments& arguments, Index row,
                                            bool wanted) {
  if constexpr (Operand::kSpan == Span::kPointer) return {};
  return load_one<typename Operand::Element>(arguments.operands[kIndex],
                                             row_start<Operand>(arguments, row, 1), wanted);
}

template <class Operand, int kRun>
QUENCH_INLINE auto load_operand(Address operand, i64 index, bool wanted) {
  return load_pieces<typename Operand::Element, kRun, Operand::kAlignment>(operand, index, wanted);
}

// What an epilogue with several outputs returns.
template <class First, class... Rest>
QUENCH_INLINE Tuple<First, Rest...> results(First first, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return {first};
  } else {
    return {first, results(rest...)};
  }
}

template <int kIndex, class Value>
QUENCH_INLINE Value result(Value only) {
  return only;
}
template <int kIndex, class... Values>
QUENCH_INLINE auto result(Tuple<Values...> all) {
  return item<kIndex>(all);
}

// One output's share of what an epilogue has returned for neighbouring columns.
template <int kIndex, class Output, class Results, int kRun>
QUENCH_INLINE auto run_of(const Results (&returned)[kRun]) {
  decltype(result<kIndex>(returned[0])) values[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) values[i] = result<kIndex>(returned[i]);
  return Run<typename Output::Element, kRun>::of(values);
}

// ---- For functors that find elements themselves ----

template <class T>
QUENCH_INLINE Wide<T> read(Address array, i64 index) {
  return widen(reinterpret_cast<const T*>(array)[index]);
}

template <class Index>
using Unsigned = Either<sizeof(Index) == 8, u64, u32>;

// The position along one of the axes that `index` runs over. Those inside it have `inner` elements.
template <class Index>
QUENCH_INLINE i64 position(Index index, i64 inner) {
  return Unsigned<Index>(index) / Unsigned<Index>(inner);
}
template <class Index>
QUENCH_INLINE i64 position(Index index, i64 inner, i64 size) {
  return Unsigned<Index>(position(index, inner)) % Unsigned<Index>(size);
}

// A negative index counts from the end. One that is out of range is reported, and gives 0.
QUENCH_INLINE i64 checked_index(const FunctorArguments& arguments, i64 index, i64 size) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  raise_fault(arguments.fault, index, size);
  return 0;
}

}  // namespace quench::cuda
