// Applies a functor to one warp's sums, as the tensor cores leave them, and stores the results.
//
// A warp holds blocks of 16 rows. In each, lane l has rows l / 4 and l / 4 + 8, and of every eight
// sums in a row the pair l % 4. Stored like that, they would be scattered. So a kernel arranges for
// a lane's pairs to be neighbouring columns, a run of kRun, and results go from registers to global
// memory in whole sectors: no staging, and no barrier between warps.
#pragma once

#include "functor.cuh"

namespace quench::cuda {

// The column that must stand at `position` of a tile for lanes to hold runs.
template <int kRun>
constexpr int column_at(int position) {
  const int within = position % (4 * kRun);
  return position - within + within % 8 / 2 * kRun + within / 8 * 2 + within % 2;
}

struct EpilogueShape {
  int blocks = 1;
  // The rows from one block to the next.
  int block_stride = 16;
  int width;
  int run;
  // Of the whole result.
  int columns;
  // Whether a tile can reach past the columns that it may write.
  bool overhangs;
  // For per-element operands that are loaded while the sums are still being made.
  int spare_registers = 16;
  // Spend shuffles on writing 128 bytes of a row at once rather than 64.
  bool whole_lines = false;
};

template <class Functor, EpilogueShape kShape>
class Epilogue {
  using Operands = typename Functor::Operands;
  using Outputs = typename Functor::Outputs;
  using First = Item<0, Outputs>;
  using FirstRun = Run<typename First::Element, kShape.run>;

  static constexpr int kRun = kShape.run;
  static constexpr int kBlocks = kShape.blocks;
  // A unit is one block's share of 4 * kRun columns: two runs for each lane.
  static constexpr int kUnits = kShape.width / (4 * kRun) * kBlocks;
  // Otherwise runs are not aligned, and go element by element.
  static constexpr bool kWholeRuns = kShape.columns % kRun == 0;

  // Whether two units' results are stored together.
  static constexpr bool kPairsUp = kShape.whole_lines && kWholeRuns &&
                                   kShape.width % (8 * kRun) == 0 && FirstRun::kBytes == 16 &&
                                   First::kDense && First::kAlignment >= kRun;

  // The bytes for each column that the first kCount operands of that span take.
  template <Span kSpan, int kCount = Operands::kSize>
  static constexpr int bytes_of() {
    if constexpr (kCount == 0) {
      return 0;
    } else {
      using Last = Item<kCount - 1, Operands>;
      return bytes_of<kSpan, kCount - 1>() +
             (Last::kSpan == kSpan ? sizeof(typename Last::Element) : 0);
    }
  }

  static constexpr int kEarlyUnits =
      greatest(1, kShape.spare_registers * 2 / greatest(1, kRun* bytes_of<Span::kPerElement>()));

 public:
  // One warp's copy of the per-column operands.
  struct alignas(16) Columns {
    u8 bytes[greatest(16, kShape.width* bytes_of<Span::kPerColumn>())];
  };

  // Starts loading the operands for the tile at (row, column), of which only what is before
  // (row_end, column_end) exists.
  QUENCH_INLINE Epilogue(const FunctorArguments& arguments, Columns& columns, int row, int row_end,
                         int column, int column_end)
      : arguments_(arguments),
        columns_(columns),
        row_(row + fresh_lane_index() / 4),
        row_end_(row_end),
        column_(column + fresh_lane_index() % 4 * kRun),
        column_end_(column_end),
        origin_(i64{row_} * kShape.columns + column_) {
    __syncwarp();
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      if constexpr (Operand::kSpan == Span::kPerColumn) {
        copy_columns<kIndex, sizeof(typename Operand::Element)>(column);
      } else if constexpr (Operand::kSpan != Span::kPerElement) {
#pragma unroll
        for (int line = 0; line < 2 * kBlocks; ++line) {
          const bool same = Operand::kSpan != Span::kPerRow && line > 0;
          item<kIndex>(held_).values[line] =
              same ? item<kIndex>(held_).values[0]
                   : load_for_row<kIndex, Operand>(arguments, row_ + row_offset(line),
                                                   has_row(line));
        }
      }
    });
    commit_copies();
#pragma unroll
    for (int unit = 0; unit < kEarlyUnits; ++unit) load_unit(unit);
  }

  template <class Sum, int kSums>
  QUENCH_INLINE void finish(const Sum (&sums)[kBlocks][kSums]) {
    await_copies<0>();
    __syncwarp();
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if (unit % kBlocks == 0) read_columns(unit);
      finish_run(sums[unit % kBlocks], unit, 0);
      finish_run(sums[unit % kBlocks], unit, 1);
      // The registers that this unit's sums took are now free.
      load_unit(kEarlyUnits + 2 * unit);
      load_unit(kEarlyUnits + 2 * unit + 1);
      // The assembler would otherwise put those loads off until they are needed, and each unit
      // would wait for memory in turn: a quarter slower on a product with a residual.
      if (bytes_of<Span::kPerElement>() > 0 && kEarlyUnits + 2 * unit < kUnits) __syncwarp();
    }
  }

 private:
  // An operand uses the one member that its span calls for.
  template <class Operand>
  struct Held {
    ValueOf<Operand> values[2 * kBlocks];
    Run<typename Operand::Element, kRun> columns;
    Run<typename Operand::Element, kRun> elements[Operand::kSpan == Span::kPerElement ? kUnits : 1]
                                                 [2];
  };

  // A lane's rows are its lines: two for each block.
  static constexpr int line_of(int unit, int half) { return unit % kBlocks * 2 + half; }
  static constexpr int row_offset(int line) {
    return line / 2 * kShape.block_stride + line % 2 * 8;
  }
  static constexpr int column_offset(int unit) { return unit / kBlocks * 4 * kRun; }

  QUENCH_INLINE bool has_row(int line) const { return row_ + row_offset(line) < row_end_; }
  QUENCH_INLINE bool has(int unit, int half, int i = 0) const {
    return has_row(line_of(unit, half)) &
           (!kShape.overhangs || column_ + column_offset(unit) + i < column_end_);
  }
  template <class AnyArray>
  QUENCH_INLINE i64 index_in(int unit, int half) const {
    const int down = row_offset(line_of(unit, half));
    if constexpr (AnyArray::kDense) {
      return origin_ + (i64{down} * kShape.columns + column_offset(unit));
    } else {
      return AnyArray::start(arguments_, row_ + down) + column_ + column_offset(unit);
    }
  }

  template <int kIndex, int kSize>
  QUENCH_INLINE void copy_columns(int column) {
    // An array that does not end on a whole piece goes byte by byte.
    constexpr int kPiece = kShape.columns * kSize % 8 == 0 ? 8 : 1;
    constexpr int kBytes = kShape.width * kSize;
    const int lane = fresh_lane_index();
    const Address from = arguments_.operands[kIndex] + i64{column} * kSize;
    u8* to = columns_.bytes + kShape.width * bytes_of<Span::kPerColumn, kIndex>();
#pragma unroll
    for (int start = 0; start < kBytes; start += 32 * kPiece) {
      const int at = start + lane * kPiece;
      if (at >= kBytes) continue;
      const bool inside = !kShape.overhangs || column + at / kSize < column_end_;
      if constexpr (kPiece == 1) {
        to[at] = load_one<u8>(from, at, inside);
      } else {
        copy_async<8>(shared_address(to + at), inside ? from + at : arguments_.operands[kIndex],
                      inside);
      }
    }
  }

  QUENCH_INLINE void read_columns(int unit) {
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      using Element = typename Operand::Element;
      if constexpr (Operand::kSpan == Span::kPerColumn) {
        const int at = kShape.width * bytes_of<Span::kPerColumn, kIndex>() +
                       (column_offset(unit) + lane_index() % 4 * kRun) * sizeof(Element);
        item<kIndex>(held_).columns = load_shared_run<Element, kRun>(columns_.bytes + at);
      }
    });
  }

  QUENCH_INLINE void load_unit(int unit) {
    if (!kWholeRuns || unit >= kUnits) return;
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      if constexpr (Operand::kSpan == Span::kPerElement) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          item<kIndex>(held_).elements[unit][half] = load_operand<Operand, kRun>(
              arguments_.operands[kIndex], index_in<Operand>(unit, half), has(unit, half));
        }
      }
    });
  }

  QUENCH_INLINE Point<Operands> point_at(int unit, int half, int i) const {
    Point<Operands> x;
    // Kept inside the result, for functors that index memory with them.
    x.row = min(row_ + row_offset(line_of(unit, half)), row_end_ - 1);
    x.column = min(column_ + column_offset(unit) + i, column_end_ - 1);
    for_each_type<Operands>([&]<int kIndex, class Operand>() QUENCH_LAMBDA {
      const auto& held = item<kIndex>(held_);
      auto& value = item<kIndex>(x.values);
      if constexpr (Operand::kSpan == Span::kPerColumn) {
        value = held.columns[i];
      } else if constexpr (Operand::kSpan != Span::kPerElement) {
        value = held.values[line_of(unit, half)];
      } else if constexpr (kWholeRuns) {
        value = held.elements[unit][half][i];
      } else {
        value = load_one<typename Operand::Element>(
            arguments_.operands[kIndex], index_in<Operand>(unit, half) + i, has(unit, half, i));
      }
    });
    return x;
  }

  // `left` is the run of `unit`, and `right` that of the next columns. Neighbouring rows swap one
  // each, so that eight lanes rather than four write side by side.
  QUENCH_INLINE void store_lines(FirstRun left, FirstRun right, int unit, int half) const {
    const bool odd = (lane_index() & 4) != 0;
#pragma unroll
    for (int i = 0; i < left.kWords; ++i) {
      const u32 received = __shfl_xor_sync(kAllLanes, odd ? left.words[i] : right.words[i], 4);
      left.words[i] = odd ? received : left.words[i];
      right.words[i] = odd ? right.words[i] : received;
    }
    const int row = row_ - odd + row_offset(line_of(unit, half));
    const i64 index = index_in<First>(unit, half) + (odd ? 4 * kRun - kShape.columns : 0);
    const bool inside =
        !kShape.overhangs || column_ + column_offset(unit) + odd * 4 * kRun < column_end_;
    store_run(arguments_.outputs[0], index, left, inside & (row < row_end_));
    store_run(arguments_.outputs[0], index + kShape.columns, right, inside & (row + 1 < row_end_));
  }

  template <class Sum, int kSums>
  QUENCH_INLINE void finish_run(const Sum (&sums)[kSums], int unit, int half) {
    decltype(Functor::apply(sums[0], Point<Operands>(), arguments_)) returned[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const Sum sum = sums[unit / kBlocks * 2 * kRun + i / 2 * 4 + half * 2 + i % 2];
      returned[i] = Functor::apply(sum, point_at(unit, half, i), arguments_);
    }
    for_each_type<Outputs>([&]<int kIndex, class Output>() QUENCH_LAMBDA {
      const Address output = arguments_.outputs[kIndex];
      const i64 index = index_in<Output>(unit, half);
      const auto run = run_of<kIndex, Output>(returned);
      if constexpr (kPairsUp && kIndex == 0) {
        if (unit / kBlocks % 2 == 0) {
          waiting_[line_of(unit, half)] = run;
        } else {
          store_lines(waiting_[line_of(unit, half)], run, unit - kBlocks, half);
        }
      } else if constexpr (kWholeRuns) {
        store_pieces<Output::kAlignment>(output, index, run, has(unit, half));
      } else {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          store_one<typename Output::Element>(output, index + i, result<kIndex>(returned[i]),
                                              has(unit, half, i));
        }
      }
    });
  }

  const FunctorArguments& arguments_;
  Columns& columns_;
  // Of this lane's first result.
  int row_;
  int row_end_;
  int column_;
  int column_end_;
  i64 origin_;
  Wrapped<Held, Operands> held_;
  FirstRun waiting_[2 * kBlocks];
};

}  // namespace quench::cuda
