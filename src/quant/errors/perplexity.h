// How well a language model and its reference predict each next token.
#pragma once

#include "quench/measure.h"

namespace quench {

class Predictions {
 public:
  // Logits [batch, tokens, vocabulary] for `tokens` [batch, tokens]. Positions where the mask, if
  // any, is zero neither predict nor are predicted.
  void add(const Tensor& logits, const Tensor& reference, const Tensor& tokens, const Tensor* mask);

  // None if no token followed another.
  std::optional<Perplexity> figures() const;

 private:
  int64_t count_ = 0;
  int64_t same_tokens_ = 0;
  // In nats.
  double surprise_ = 0;
  double reference_surprise_ = 0;
  double divergence_ = 0;
};

}  // namespace quench
