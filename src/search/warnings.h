// What a user must know before trusting a search's result.
#pragma once

#include "search/judge.h"

namespace quench {

// `misses_budget` is about the held-out samples alone.
std::vector<std::string> warnings_about(const SearchReport& report, const Budget& budget,
                                        std::span<const Sample> samples, bool misses_budget);

}  // namespace quench
