// Applies a functor to one thread's sums of neighbouring columns, and stores the results.
#pragma once

#include "functor.cuh"

namespace quench::cuda {

// `column` and `columns` are multiples of kRun. A run that is not wanted may lie anywhere.
template <class Functor, int kRun, class Index = int>
class Finisher {
  using Operands = typename Functor::Operands;

 public:
  // Starts loading the operands.
  QUENCH_INLINE void begin(const FunctorArguments& arguments, Index row, Index column, i64 columns,
                           bool wanted) {
    first_.row = wanted ? row : 0;
    first_.column = wanted ? column : 0;
    columns_ = columns;
    wanted_ = wanted;
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      if constexpr (kVariesAlongRow<Operand>) {
        item<kIndex>(runs_) = load_operand<Operand, kRun>(arguments.operands[kIndex],
                                                          index_in<Operand>(arguments), wanted);
      } else {
        item<kIndex>(first_.values) = load_for_row<kIndex, Operand>(arguments, first_.row, wanted);
      }
    });
  }

  template <class Sum>
  QUENCH_INLINE void finish(const FunctorArguments& arguments, const Sum (&sums)[kRun]) const {
    decltype(Functor::apply(sums[0], first_, arguments)) returned[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) returned[i] = Functor::apply(sums[i], point_at(i), arguments);
    for_each_type<typename Functor::Outputs>([&]<int kIndex, class Output>() QUENCH_LAMBDA {
      store_pieces<Output::kAlignment>(arguments.outputs[kIndex], index_in<Output>(arguments),
                                       run_of<kIndex, Output>(returned), wanted_);
    });
  }

 private:
  template <class Operand>
  using RunOf = Run<typename Operand::Element, kRun>;

  template <class AnyArray>
  QUENCH_INLINE i64 index_in(const FunctorArguments& arguments) const {
    return row_start<AnyArray>(arguments, first_.row, columns_) + first_.column;
  }

  QUENCH_INLINE Point<Operands, Index> point_at(int i) const {
    Point<Operands, Index> x = first_;
    x.column += i;
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      if constexpr (kVariesAlongRow<Operand>) item<kIndex>(x.values) = item<kIndex>(runs_)[i];
    });
    return x;
  }

  Point<Operands, Index> first_ = {};
  i64 columns_;
  bool wanted_;
  Wrapped<RunOf, Operands> runs_;
};

template <class Functor, int kRun, class Sum>
QUENCH_INLINE void finish_run(const Sum (&sums)[kRun], const FunctorArguments& arguments, int row,
                              int column, int columns, bool wanted) {
  Finisher<Functor, kRun> finisher;
  finisher.begin(arguments, row, column, columns, wanted);
  finisher.finish(arguments, sums);
}

}  // namespace quench::cuda
