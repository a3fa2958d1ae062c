// Choosing the next token.
#pragma once

#include <random>
#include <span>

#include "quench/generate.h"

namespace quench {

// Fails on options that are out of range.
void check_sampling(const GenerateOptions& options);

// The same seed gives the same draws everywhere. Fails on a NaN, or if no logit is finite.
int64_t sample_token(std::span<const float> logits, const GenerateOptions& options,
                     std::mt19937_64& random);

}  // namespace quench
