// Continuing text with a language model.
#pragma once

#include <functional>

#include "quench/model.h"

namespace quench {

struct GenerateOptions {
  int64_t max_new_tokens = 64;
  // 0 takes the likeliest token.
  double temperature = 0;
  // Only that many of the likeliest are drawn from; 0 means all.
  int64_t top_k = 0;
  // And of those, only the fewest that together have this probability.
  double top_p = 1;
  // Each prompt has draws of its own, from this and its place in the batch.
  uint64_t seed = 0;
  // A sequence ends with the first of these, which is given too.
  Tokens stop = {};
};

struct NewToken {
  // The index of its prompt.
  size_t sequence = 0;
  int64_t token = 0;
};

struct GeneratorOptions {
  // 0 means all that are available.
  int threads = 0;
  // How keys and values are kept: f32, f16, bf16 or fp8. By default as the model has them.
  std::string cache = {};
};

// The threads, the memory and the cache of keys and values for decoding. For one caller at a time.
class Generator {
 public:
  // Fails unless the model takes tokens and gives logits.
  explicit Generator(const Model& model, const GeneratorOptions& options = {});
  Generator(Generator&& other) noexcept;
  Generator& operator=(Generator&& other) noexcept;
  ~Generator();

  // The most tokens that a sequence may have, if the model says.
  std::optional<int64_t> context() const;
  // Reasons why decoding this model is slower than it could be.
  const std::vector<std::string>& notes() const;

  // The new tokens of each prompt. Prompts may differ in length. `on_token` sees each token as it
  // comes, and ends all sequences by returning false.
  std::vector<Tokens> generate(std::vector<Tokens> prompts, const GenerateOptions& options = {},
                               const std::function<bool(const NewToken&)>& on_token = {});

  // The same in steps. step() gives the next token of one or more sequences, and none at the end.
  // It fails when a sequence would outgrow the context.
  void start(std::vector<Tokens> prompts, const GenerateOptions& options = {});
  std::span<const NewToken> step();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace quench
