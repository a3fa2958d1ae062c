// Finds a block's queries in a ragged batch.
//
// Each head has a block for each slot. Sequence b has the slots from offsets[b] / kQueries + b on,
// which are enough for its tiles and at most one more, so a search finds it with no table.
#pragma once

#include "attention_tile.cuh"

namespace quench::cuda {

// Within the tokens, whatever the array holds.
QUENCH_INLINE int offset_at(const AttentionParameters& parameters, int sequence) {
  return min(read<u64>(parameters.offsets, sequence), u64(parameters.keys));
}

QUENCH_INLINE int first_slot(const AttentionParameters& parameters, int sequence) {
  return offset_at(parameters, sequence) / Config::kQueries + sequence;
}

// Each round has the lanes probe 32 sequences.
QUENCH_INLINE int sequence_of(int slot, const AttentionParameters& parameters) {
  int low = 0;
  for (int count = parameters.batches; count > 1;) {
    const int step = ceil_div(count, 32);
    const int ahead = lane_index() * step;
    const bool has_begun = ahead < count && first_slot(parameters, low + ahead) <= slot;
    const int passed = max(__popc(__ballot_sync(kAllLanes, has_begun)) - 1, 0) * step;
    low += passed;
    count = min(step, count - passed);
  }
  return low;
}

QUENCH_INLINE void check_offsets_and_positions(const AttentionParameters& parameters) {
  const i64 threads = i64{gridDim.x} * Config::kThreads;
  const i64 thread = i64{blockIdx.x} * Config::kThreads + threadIdx.x;
  if (thread < parameters.batches) {
    const i64 start = read<i64>(parameters.offsets, thread);
    const i64 end = read<i64>(parameters.offsets, thread + 1);
    if (start > end || (thread == 0 && start != 0) ||
        (thread == parameters.batches - 1 && end != parameters.keys))
      raise_fault(parameters.functor.fault, FaultRecord::kOffsets, parameters.keys);
  }
  for (i64 i = thread; Config::kMaskKind0 != 0 && i < parameters.keys; i += threads) {
    const i64 position = read<i64>(parameters.positions, i);
    if (position < 0 || position >= parameters.positions_end)
      raise_fault(parameters.functor.fault, position, parameters.positions_end);
  }
}

// For a spare slot, `query` is not below `length`.
QUENCH_INLINE Queries ragged_queries_of(u32 tile, const AttentionParameters& parameters) {
  const int slot =
      in_order(parameters.direction, tile / Config::kHeads, gridDim.x / Config::kHeads);
  const int sequence = sequence_of(slot, parameters);
  const int first = offset_at(parameters, sequence);
  return {sequence, int(tile % Config::kHeads),
          max(slot - first_slot(parameters, sequence), 0) * Config::kQueries, first,
          offset_at(parameters, sequence + 1) - first};
}

}  // namespace quench::cuda
