// Runs a functor on each row: norms, softmax, reductions and quantizing.
//
// A team of Config::kTeam threads takes a row, in runs of Config::kRun. A row that fits is read
// once and held in registers, where the compiler also keeps what several of the functor's passes
// compute alike. A longer row is read again for each pass. A team
// may hold several rows, which then share one copy of the per-column operands.
#pragma once

#include "functor.cuh"

namespace quench::cuda {

using Operands = Functor::Operands;
using Index = Config::Index;

constexpr int kRun = Config::kRun;
constexpr int kTeam = Config::kTeam;
constexpr bool kIsHeld = Config::kHeldRuns > 0;
constexpr int kSlots = greatest(1, Config::kHeldRuns);

class Row {
 public:
  // The values of the operands that are the same all along the row.
  Point<Operands, Index> start = {};
  Index columns;

  // Rows past the end repeat the last and store nothing, since their threads are needed in sums.
  QUENCH_INLINE void begin(const RowsParameters& parameters, Index row) {
    columns = Config::kColumns > 0 ? Config::kColumns : parameters.columns;
    arguments_ = &parameters.functor;
    exists_ = row < Index(parameters.rows);
    start.row = min(row, Index(parameters.rows) - 1);
  }

  // Loads the constants, or all other operands. `earlier` is null, or a row that holds the
  // per-column ones already.
  template <bool kConstants>
  QUENCH_INLINE void fetch(const Row* earlier) {
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      if constexpr (!kVariesAlongRow<Operand> && Operand::kConstant == kConstants) {
        item<kIndex>(start.values) = load_for_row<kIndex, Operand>(*arguments_, start.row, true);
      }
    });
#pragma unroll
    for (int slot = 0; slot < Config::kHeldRuns; ++slot)
      load<kConstants>(slot, column_of(slot), earlier);
  }

  // Combines value_at(x) over the row, in a fixed order. Every thread gets the result.
  template <class Value, class Combine, class Function>
  QUENCH_INLINE Value reduce(Value identity, const Combine& combine, const Function& value_at) {
    Value total = identity;
    for_each_run([&](int slot, Index column) QUENCH_LAMBDA {
      Value partial = value_at(point_at(slot, column, 0));
#pragma unroll
      for (int i = 1; i < kRun; ++i)
        partial = combine(partial, Value(value_at(point_at(slot, column, i))));
      if (has(column)) total = combine(total, partial);
    });
#pragma unroll
    for (int distance = least(kTeam, 32) / 2; distance > 0; distance /= 2) {
      total = combine(total, Value(__shfl_xor_sync(kAllLanes, total, distance)));
    }
    if constexpr (kTeam > 32) {
      __shared__ Value totals[Config::kThreads / 32];
      __syncthreads();
      if (lane_index() == 0) totals[threadIdx.x / 32] = total;
      __syncthreads();
      const Value* team = totals + threadIdx.x / kTeam * (kTeam / 32);
      total = team[0];
#pragma unroll
      for (int warp = 1; warp < kTeam / 32; ++warp) total = combine(total, team[warp]);
    }
    return total;
  }

  template <class Function>
  QUENCH_INLINE auto sum(const Function& value_at) {
    using Value = decltype(value_at(start));
    return reduce(Value{0}, [](Value a, Value b) { return map_add(a, b); }, value_at);
  }

  template <class Value>
  QUENCH_INLINE Value mean(Value total) const {
    if constexpr (kSame<Value, f32>) return divide_by_normal(total, columns);
    return total / columns;
  }

  // In f64 for floats, of which a partial product could overflow.
  template <class Function>
  QUENCH_INLINE auto product(const Function& value_at) {
    using Value = decltype(value_at(start));
    using Total = Either<kIsFloat<Value>, f64, Value>;
    return Value(reduce(Total{1}, [](Total a, Total b) { return map_multiply(a, b); }, value_at));
  }

  // These two are NaN if any value is.
  template <class Function>
  QUENCH_INLINE auto largest(const Function& value_at) {
    using Value = decltype(value_at(start));
    return reduce(
        convert<Value>(-infinity()), [](Value a, Value b) { return map_max(a, b); }, value_at);
  }
  template <class Function>
  QUENCH_INLINE auto smallest(const Function& value_at) {
    using Value = decltype(value_at(start));
    return reduce(
        convert<Value>(infinity()), [](Value a, Value b) { return map_min(a, b); }, value_at);
  }

  // Takes a function of x for a per-element output, and a value for a per-row one.
  template <int kIndex, class What>
  QUENCH_INLINE void store(const What& what) {
    using Output = Item<kIndex, Functor::Outputs>;
    using Element = typename Output::Element;
    const Address output = arguments_->outputs[kIndex];
    const i64 first = row_start<Output>(*arguments_, start.row, columns);
    if constexpr (Output::kSpan == Span::kPerRow) {
      store_one<Element>(output, first, what, exists_ && threadIdx.x % kTeam == 0);
    } else {
      for_each_run([&](int slot, Index column) QUENCH_LAMBDA {
        decltype(what(start)) values[kRun];
#pragma unroll
        for (int i = 0; i < kRun; ++i) values[i] = what(point_at(slot, column, i));
        store_pieces<Output::kAlignment>(output, first + column, Run<Element, kRun>::of(values),
                                         exists_ && has(column));
      });
    }
  }

 private:
  template <class Operand>
  struct Held {
    Run<typename Operand::Element, kRun> slots[kSlots];
  };

  static QUENCH_INLINE int column_of(int slot) {
    return (slot * kTeam + threadIdx.x % kTeam) * kRun;
  }
  QUENCH_INLINE bool has(Index column) const { return column < columns; }

  template <bool kConstants>
  QUENCH_INLINE void load(int slot, Index column, const Row* earlier) {
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      if constexpr (kVariesAlongRow<Operand> && Operand::kConstant == kConstants) {
        constexpr bool kShared = Operand::kSpan == Span::kPerColumn;
        item<kIndex>(held_).slots[slot] =
            kShared && earlier != nullptr
                ? item<kIndex>(earlier->held_).slots[slot]
                : load_operand<Operand, kRun>(
                      arguments_->operands[kIndex],
                      row_start<Operand>(*arguments_, start.row, columns) + column, has(column));
      }
    });
  }

  template <class Visit>
  QUENCH_INLINE void for_each_run(const Visit& visit) {
    if constexpr (kIsHeld) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) visit(slot, column_of(slot));
    } else {
#pragma unroll 4
      for (Index column = column_of(0); has(column); column += kTeam * kRun) {
        load<true>(0, column, nullptr);
        load<false>(0, column, nullptr);
        visit(0, column);
      }
    }
  }

  QUENCH_INLINE Point<Operands, Index> point_at(int slot, Index column, int i) const {
    Point<Operands, Index> x = start;
    x.column = min(column + i, columns - 1);
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      if constexpr (kVariesAlongRow<Operand>) {
        item<kIndex>(x.values) = item<kIndex>(held_).slots[slot][i];
      }
    });
    return x;
  }

  const FunctorArguments* arguments_;
  bool exists_;
  Wrapped<Held, Operands> held_;
};

// Spares functors the `template` keyword that calling the member would take.
template <int kIndex, class What>
QUENCH_INLINE void store(Row& row, const What& what) {
  row.store<kIndex>(what);
}

extern "C" __global__ void __launch_bounds__(Config::kThreads)
    rows(const __grid_constant__ RowsParameters parameters) {
  let_next_kernel_start();
  const Index block = in_order(parameters.direction, blockIdx.x, gridDim.x);
  const Index first =
      (block * (Config::kThreads / kTeam) + threadIdx.x / kTeam) * Config::kTeamRows;
  Row held[Config::kTeamRows];
#pragma unroll
  for (int i = 0; i < Config::kTeamRows; ++i) {
    held[i].begin(parameters, first + i);
    held[i].fetch<true>(i > 0 ? held : nullptr);
  }
  await_earlier_kernels();
#pragma unroll
  for (int i = 0; i < Config::kTeamRows; ++i) held[i].fetch<false>(i > 0 ? held : nullptr);
#pragma unroll
  for (Row& row : held) Functor::apply(row, parameters.functor);
}

}  // namespace quench::cuda
