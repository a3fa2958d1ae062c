// How long a 16-bit chain may be, where no quantizer has bounded the operands.
//
// A span falls into halves, quarters and eighths along K. A chain over any of these is exact if, in
// each of its two lanes, the norms of activations and weights have a product within 32767. So
// the norms of a tile's rows are taken in the run, and compared with limits that come from each
// panel's weights. All of this needs AVX2.
#pragma once

#include <array>

#include "cpu/programs/rows.h"
#include "cpu/tiles/microkernel.h"
#include "ir/chain_bounds.h"

namespace quench::cpu {

// What is measured of a span, in the order that vectors give it most cheaply.
enum Measure : uint8_t {
  kQuarter0,
  kHalf0,
  kQuarter2,
  kHalf1,
  kQuarter1,
  kWholeSpan,
  kQuarter3,
  kMeasures,
};

inline constexpr std::array kQuarters = {kQuarter0, kQuarter1, kQuarter2, kQuarter3};

struct alignas(32) SpanMeasures {
  // Each Measure, for both lanes. A norm is given as a quarter of its square, or a little more.
  std::array<uint16_t, 16> norms;
  // With a zero point, small norms do not keep the multiplication itself from saturating. So this
  // is the larger byte of each pair, with the quarters in the order of Measure.
  std::array<uint8_t, kChainSpan / 2> pairs;
  // As `norms`, for each eighth, in the order of `pairs`.
  std::array<uint16_t, 16> eighths;
};

// The bits of one of TileArgs::excesses that are set if the measure is over its limit. A chain is
// safe if none are set for it or for its parts.
constexpr uint32_t excess_of(Measure measure) { return 0x5U << (4 * measure); }
// Those that are set if even the two eighths of a quarter are no safe chains.
constexpr uint32_t lacks_chains(Measure quarter) { return excess_of(quarter) << 1; }

// TileArgs::chain_starts has this many lines for a span: the whole, the halves, the quarters and
// the eighths.
inline constexpr int64_t kStartsPerSpan = 15;

// SpanMeasures [panels, spans]. They are derived on each load, so no file can claim a bound.
Tensor span_limits(const Tensor& panels, int zero_point);

// The largest among the rows, for each span.
void measure_spans(Rows a, int64_t rows, int zero_point, std::span<SpanMeasures> measures);

// For each tile and each of `limits`. A tile's measures are `stride` apart from the last one's.
// Returns the bits that any of them has.
uint32_t find_excesses(const SpanMeasures* measures, int64_t tiles, int64_t stride,
                       std::span<const SpanMeasures> limits, uint32_t* excesses);

// -zero_point times the sums of the weights in each lane of each chain, wrapping around. Eighths
// are left out unless `any_excess` calls for them.
void start_chains(const std::byte* weights, int64_t spans, int zero_point, uint32_t any_excess,
                  int16_t* starts);

}  // namespace quench::cpu
