// c[i][j] = functor(sum over k of a[i][k] * w[j][k]) on Hopper.
//
// Blocks are persistent. One thread has the copy engine fill a ring of stages, and one or two
// consumer warpgroups multiply them. Two consumers either split each tile's rows or take turns at
// whole tiles, in which case one's epilogue hides behind the other's products.
//
// The blocks of a cluster do one of three things. They take tiles side by side and each fetch a
// part of the activations for all; or tiles one above the other and share the weights; or they
// split one tile's depth, and each warp's rows are finished by one block.
#pragma once

#include "epilogue.cuh"
#include "patches_wgmma.cuh"
#include "pipeline.cuh"
#include "wgmma.cuh"

namespace quench::cuda {

using Element = Config::Element;
using Sum = Either<kSame<Element, i8> || kSame<Element, u8>, i32, f32>;
using Registers = RegisterShares<Config::kConsumers>;
using Position = Cursor<Config::kStages>;

constexpr int kCluster = Config::kAcross * Config::kDown * Config::kSplit;
constexpr int kFillers = Config::kAcross * Config::kDown;
// The consumers that work on one tile.
constexpr int kTeam = Config::kTakeTurns ? 1 : Config::kConsumers;
constexpr int kBlocks = Config::kTileRows / kTeam / 64;
constexpr int kSums = Config::kTileColumns / 2;
constexpr int kStepDepth = kLineBytes / sizeof(Element);
constexpr int kSteps = ceil_div(Config::kDepth, kStepDepth);
// A stage's activations lie in panels, whose lines have this many bytes.
constexpr int kPanelBytes = Config::kPanelBytes;
constexpr int kSumRegisters = kBlocks * kSums * (Config::kPromote ? 2 : 1);

// With few tiles across, all that need some activations read them at about the same time.
constexpr Reuse kActivationsReuse =
    Config::kConsumers > 1 && Config::kAcross > 1 && Config::kColumns <= 4 * Config::kTileColumns
        ? Reuse::kNone
        : Reuse::kLikely;

using TileEpilogue =
    Epilogue<Functor,
             EpilogueShape{
                 .blocks = kBlocks,
                 .block_stride = 64,
                 .width = Config::kTileColumns,
                 .run = Config::kRun,
                 .columns = Config::kColumns,
                 .overhangs = Config::kColumns % (Config::kTileColumns * Config::kAcross) != 0,
                 .spare_registers = kSumRegisters > 160 ? 8 : 32,
                 .whole_lines = Config::kConsumers > 1,
             }>;

struct Stage {
  u8 activations[Config::kTileRows * kLineBytes];
  u8 weights[Config::kTileColumns * kLineBytes];
};

// What one warp gets from the blocks that took the other parts of the depth.
struct Inbox {
  uint4 sums[greatest(1, (Config::kSplit - 1) * kSums / 4)][Config::kSplit > 1 ? 32 : 1];
  Barrier barrier;
};

struct Shared {
  Stage stages[Config::kStages];
  TileEpilogue::Columns columns[4 * Config::kConsumers];
  Inbox inboxes[ceil_div(4, Config::kSplit)];
  Ring<Config::kStages> ring;
};

// Which tiles this block takes, and which steps of their depth.
struct Schedule {
  static constexpr u32 kColumnSpans =
      ceil_div(Config::kColumns, Config::kTileColumns* Config::kAcross);
  // Tiles run along the rows of a band of columns, whose weights then stay in the cache.
  static constexpr u32 kBand = least(kColumnSpans, 16 / Config::kAcross);

  u32 row_spans;
  Direction direction;
  int rank = blockIdx.x % kCluster;

  QUENCH_INLINE explicit Schedule(const WgmmaProductParameters& parameters)
      : row_spans((parameters.rows - 1U) / (Config::kTileRows * Config::kDown) + 1),
        direction(parameters.direction) {}

  QUENCH_INLINE u32 first() const { return blockIdx.x / kCluster; }
  QUENCH_INLINE u32 stride() const { return gridDim.x / kCluster; }
  QUENCH_INLINE u32 end() const { return row_spans * kColumnSpans; }
  QUENCH_INLINE int first_step() const { return rank % Config::kSplit * kSteps / Config::kSplit; }
  QUENCH_INLINE int steps() const {
    return (rank % Config::kSplit + 1) * kSteps / Config::kSplit - first_step();
  }

  // The first row and column.
  QUENCH_INLINE int2 corner(u32 tile) const {
    const u32 band = kBand == kColumnSpans ? 0 : tile / (kBand * row_spans);
    const u32 within = tile - band * kBand * row_spans;
    constexpr u32 kLastBand = (kColumnSpans - 1) % kBand + 1;
    const bool is_last = band == (kColumnSpans - 1) / kBand;
    const u32 down = in_order(direction, is_last ? within / kLastBand : within / kBand, row_spans);
    const u32 across = band * kBand + (is_last ? within % kLastBand : within % kBand);
    return make_int2((down * Config::kDown + rank % Config::kDown) * Config::kTileRows,
                     (across * Config::kAcross + rank % Config::kAcross) * Config::kTileColumns);
  }
};

// Fetches the activations from a row on, a step of their depth at a time.
struct RowBoxes {
  const WgmmaProductParameters& parameters;
  int row;
  int column;

  QUENCH_INLINE void copy(u32 to, int step, u32 barrier) const {
    copy_box<Config::kAcross, kActivationsReuse>(to, parameters.activations,
                                                 Corner<2>{step * kStepDepth, row}, barrier);
  }
};

QUENCH_INLINE void produce(const WgmmaProductParameters& parameters, Shared& shared) {
  const Schedule schedule(parameters);
  const auto fetch_weights = [&](Position at, int column, int step) QUENCH_LAMBDA {
    const int part = schedule.rank % Config::kDown * (Config::kTileColumns / Config::kDown);
    const u32 barrier = shared.ring.begin_filling(at, sizeof(Stage));
    const u32 to = shared_address(shared.stages[at.stage].weights) + part * kLineBytes;
    const int depth = (schedule.first_step() + step) * kStepDepth;
    if constexpr (Config::kRun == 2) {
      copy_box<Config::kDown>(to, parameters.weights, Corner<2>{depth, column + part}, barrier);
    } else {
      // This map's three middle axes put the weights' rows in the order of column_at().
      const int group = (column + part) / (4 * Config::kRun);
      copy_box<Config::kDown>(to, parameters.weights, Corner<5>{depth, 0, 0, 0, group}, barrier);
    }
  };

  // The first stages of constant weights need not wait for the kernel before.
  int early = !Config::kConstantWeights ? 0 : min(Config::kStages, schedule.steps());
#pragma unroll 1
  for (int step = 0; step < early; ++step) {
    fetch_weights({.stage = step}, schedule.corner(schedule.first()).y, step);
  }
  await_earlier_kernels();

  Position at;
  for (u32 tile = schedule.first(); tile < schedule.end(); tile += schedule.stride()) {
    const int2 corner = schedule.corner(tile);
    const int part = schedule.rank % Config::kAcross * (Config::kTileRows / Config::kAcross);
    const Either<Config::kHasPatches, PatchBoxes<Config>, RowBoxes> activations = {
        parameters, corner.x + part, corner.y};
#pragma unroll 1
    for (int step = 0; step < schedule.steps(); ++step, at.advance()) {
      if (step >= early) fetch_weights(at, corner.y, step);
      activations.copy(shared_address(shared.stages[at.stage].activations) + part * kPanelBytes,
                       schedule.first_step() + step, shared.ring.full[at.stage].address());
    }
    early = 0;
  }

  // The block must outlive the other blocks' arrivals at its barriers.
  if constexpr (kFillers > 1) {
#pragma unroll 1
    for (int stage = 0; stage < Config::kStages; ++stage, at.advance()) shared.ring.await_empty(at);
  }
}

QUENCH_INLINE void multiply_stage(Sum (&sums)[kBlocks][kSums], const Stage& stage, int first_row,
                                  bool add) {
  const u64 a =
      describe_tile<kPanelBytes>(shared_address(stage.activations) + first_row * kPanelBytes);
  const u64 w = describe_tile(shared_address(stage.weights));
  begin_products();
#pragma unroll
  for (int depth = 0; depth < kLineBytes; depth += 32) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int line = depth / kPanelBytes * Config::kTileRows + block * 64;
      multiply_tiles<Element>(sums[block], a + (line * kPanelBytes + depth % kPanelBytes) / 16,
                              w + depth / 16, add || depth > 0);
    }
  }
  commit_products();
}

// Adds one tile's products to `sums`. Calls `on_issued` as soon as the tensor cores have them all.
template <class Callback>
QUENCH_INLINE void multiply(Sum (&sums)[kBlocks][kSums], Shared& shared, Position& at, int steps,
                            int first_row, const Callback& on_issued) {
  if constexpr (Config::kPromote) {
    // The tensor cores keep only about 14 bits of an FP8 sum, so each stage starts a new one.
    Sum partial[kBlocks][kSums] = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at.advance()) {
      shared.ring.await_full(at);
      pin(partial);
      multiply_stage(partial, shared.stages[at.stage], first_row, false);
      await_products<0>();
      pin(partial);
      shared.ring.release<kFillers>(at.stage);
#pragma unroll
      for (int i = 0; i < kBlocks * kSums; ++i) {
        sums[i / kSums][i % kSums] += partial[i / kSums][i % kSums];
      }
    }
    on_issued();
  } else {
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at.advance()) {
      shared.ring.await_full(at);
      multiply_stage(sums, shared.stages[at.stage], first_row, true);
      if (step == steps - 1) on_issued();
      await_products<1>();
      if (step > 0) shared.ring.release<kFillers>(previous);
      previous = at.stage;
    }
    await_products<0>();
    pin(sums);
    shared.ring.release<kFillers>(previous);
  }
}

// Adds up a warp's sums over the cluster, in block `owner` and always in the same order.
QUENCH_INLINE void gather_sums(Sum (&sums)[kSums], Inbox& inbox, int rank, int owner) {
  if (rank != owner) {
    const int slot = rank - (rank > owner);
    const u32 to = in_block(shared_address(&inbox.sums[slot * kSums / 4][lane_index()]), owner);
#pragma unroll
    for (int i = 0; i < kSums / 4; ++i) {
      u32 words[4];
      memcpy(words, &sums[4 * i], sizeof(words));
      send(to + i * sizeof(inbox.sums[0]), words, in_block(inbox.barrier.address(), owner));
    }
    return;
  }
  if (lane_index() == 0) inbox.barrier.arrive_expecting(sizeof(inbox.sums));
  inbox.barrier.await(0);
#pragma unroll
  for (int i = 0; i < (Config::kSplit - 1) * kSums / 4; ++i) {
    const uint4 words = inbox.sums[i][lane_index()];
    Sum received[4];
    memcpy(received, &words, sizeof(words));
#pragma unroll
    for (int j = 0; j < 4; ++j) sums[4 * i % kSums + j] += received[j];
  }
}

QUENCH_INLINE void consume(const WgmmaProductParameters& parameters, Shared& shared, int warp) {
  const Schedule schedule(parameters);
  const int consumer = warp / 4;
  const int first_row = Config::kTakeTurns ? 0 : consumer * kBlocks * 64;
  const int owner = warp % Config::kSplit;
  const bool finishes = Config::kSplit == 1 || owner == schedule.rank;
  await_earlier_kernels();

  Position at;
  u32 tile = schedule.first();
  const auto skip_a_turn = [&]() QUENCH_LAMBDA {
    at.skip(kSteps);
    tile += schedule.stride();
  };
  if (Config::kTakeTurns && consumer == 1) skip_a_turn();
  for (; tile < schedule.end(); tile += schedule.stride()) {
    const int2 corner = schedule.corner(tile);
    TileEpilogue epilogue(parameters.functor, shared.columns[warp],
                          corner.x + first_row + warp % 4 * 16, parameters.rows, corner.y,
                          Config::kColumns);
    Sum sums[kBlocks][kSums] = {};
    pin(sums);
    if (Config::kTakeTurns && tile != schedule.first()) await_warpgroup(1 + consumer);
    multiply(sums, shared, at, schedule.steps(), first_row, [&]() QUENCH_LAMBDA {
      const bool more = tile + schedule.stride() < schedule.end();
      if (Config::kTakeTurns && more) signal_warpgroup(2 - consumer);
    });
    if constexpr (Config::kSplit > 1) {
      gather_sums(sums[0], shared.inboxes[warp / Config::kSplit], schedule.rank, owner);
    }
    if (finishes) epilogue.finish(sums);
    if (Config::kTakeTurns) skip_a_turn();
  }
}

// An inbox serves once, so a cluster that splits the depth has one tile, and one block of rows.
static_assert(Config::kSplit == 1 || (Config::kConsumers == 1 && kBlocks == 1 && kFillers == 1));

extern "C" __global__ void __launch_bounds__(Config::kThreads, 1)
    product_wgmma(const __grid_constant__ WgmmaProductParameters parameters) {
  Shared& shared = shared_memory<Shared, Config::kSharedBytes>();
  const int warp = warp_index();
  const bool is_producer = warp == 4 * Config::kConsumers;
  if (is_producer && is_elected()) {
    prefetch_map(parameters.weights);
    prefetch_map(parameters.activations);
    shared.ring.initialize(4 * kTeam * kFillers);
    if constexpr (Config::kSplit > 1) {
      for (Inbox& inbox : shared.inboxes) inbox.barrier.initialize(1);
    }
  }
  publish_barriers<kCluster>();
  let_next_kernel_start();
  if (warp >= 4 * Config::kConsumers) {
    Registers::become_producer();
    if (is_producer && is_elected()) produce(parameters, shared);
  } else {
    Registers::become_consumer();
    consume(parameters, shared, warp);
  }
}

}  // namespace quench::cuda
