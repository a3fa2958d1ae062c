#include "cpu/ceilings.h"

#include <algorithm>
#include <cstring>

#include "base/stopwatch.h"
#include "cpu/products/panels.h"

namespace quench::cpu {
namespace {

// The median of short bursts, with operands in memory that is added to `kept`.
double placed_tile_gmacs(const Microkernel& kernel, uint32_t excess, std::vector<Tensor>& kept) {
  constexpr int kBursts = 15;
  constexpr int kCalls = 500;
  // 16 KB of weights. Rows are an odd number of lines apart, so that they do not share cache sets.
  const int64_t steps = 256 / kernel.panels;
  const int64_t depth = kernel.arithmetic == Arithmetic::kFloat ? steps : 4 * steps;
  const int64_t a_stride = 4 * steps + kLineBytes;
  const Tensor a(DType::kU8, {kernel.rows, a_stride});
  const Tensor b(DType::kU8, {kernel.panels, steps, kLineBytes});
  const Tensor starts(DType::kI16, {steps, 2});
  Tensor c(DType::kU8, {kernel.rows, kernel.panels, kLineBytes});
  kept.insert(kept.end(), {a, b, starts, c});
  const std::vector<uint32_t> excesses(steps, excess);
  const TileArgs args = {.a = a.data(),
                         .a_stride = a_stride,
                         .b = b.data(),
                         .panel_stride = steps * kLineBytes,
                         .depth = depth,
                         .c = c.mutable_data(),
                         .c_stride = kernel.panels * kLineBytes,
                         .accumulate = true,
                         .chain_starts = starts.elements<int16_t>().data(),
                         .excesses = excesses.data()};
  const TileFunction tile = kernel.tile(kernel.rows, kernel.panels);
  std::vector<double> seconds;
  for (int burst = 0; burst < kBursts; ++burst) {
    const Stopwatch stopwatch;
    for (int call = 0; call < kCalls; ++call) tile(args);
    seconds.push_back(stopwatch.seconds());
  }
  release_tiles(kernel);
  std::ranges::sort(seconds);
  const int64_t terms = kernel.arithmetic == Arithmetic::kPairs ? depth / 2 : depth;
  return static_cast<double>(terms * kCalls * kernel.rows * kernel.panels * kPanelColumns) /
         seconds[kBursts / 2] / 1e9;
}

}  // namespace

// At some addresses a tile runs a third slower, so this is the best of several.
double tile_gmacs(const Microkernel& kernel, uint32_t excess) {
  std::vector<Tensor> kept;
  double best = 0;
  for (int place = 0; place < 6; ++place)
    best = std::max(best, placed_tile_gmacs(kernel, excess, kept));
  return best;
}

std::vector<Microkernel> product_microkernels(Isa isa, DType operands) {
  if (operands == DType::kBF16) return microkernels(isa, Arithmetic::kPairs);
  const bool is_int8 = operands == DType::kI8;
  std::vector<Microkernel> kernels =
      microkernels(isa, is_int8 ? Arithmetic::kBytes : Arithmetic::kFloat);
  if (is_int8)
    std::ranges::copy(microkernels(isa, Arithmetic::kChainedBytes), std::back_inserter(kernels));
  return kernels;
}

double ceiling_gmacs(Isa isa, DType operands) {
  double best = 0;
  for (const Microkernel& kernel : product_microkernels(isa, operands)) {
    if (kernel.isa != Isa::kScalar || isa == Isa::kScalar)
      best = std::max(best, tile_gmacs(kernel));
  }
  return best;
}

double memory_gigabytes_per_second(ThreadPool& pool) {
  // Several times the last-level cache of most CPUs.
  constexpr int64_t kBytes = 256 << 20;
  constexpr int64_t kTasks = 256;
  constexpr int64_t kPart = kBytes / kTasks;
  Tensor memory(DType::kU8, {kBytes});
  std::byte* data = memory.mutable_data();
  pool.parallel_for(
      kTasks, [&](int64_t task, int /*thread*/) { std::memset(data + task * kPart, 1, kPart); });
  std::atomic<const void*> found = nullptr;
  double best = 0;
  for (int round = 0; round < 3; ++round) {
    const Stopwatch stopwatch;
    // The C library's search for a byte that is not there reads with the widest vectors.
    pool.parallel_for(kTasks, [&](int64_t task, int /*thread*/) {
      found = std::memchr(data + task * kPart, 0, kPart);
    });
    best = std::max(best, kBytes / stopwatch.seconds() / 1e9);
  }
  return best;
}

}  // namespace quench::cpu
