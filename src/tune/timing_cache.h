// Timings of a step's candidates, kept on disk for later compilations.
#pragma once

#include "tune/tuner.h"

namespace quench {

// None if there is no entry, or it is damaged.
std::optional<std::vector<CandidateTiming>> read_timings(uint64_t key);

// Does nothing if it cannot, as in a read-only home.
void write_timings(uint64_t key, std::span<const CandidateTiming> timings);

}  // namespace quench
