// Runs a language model on more and more tokens, and keeps their keys and values.
#pragma once

#include "runtime/caches.h"
#include "runtime/prelude.h"

namespace quench {

class Decoder {
 public:
  // `choices` must outlive it. Fails unless `graph` is a language model.
  Decoder(const Graph& graph, const Backend& backend, const Choices& choices, int threads,
          std::optional<DType> cache);

  bool has_cache() const { return !inputs_.pasts.empty(); }
  bool is_in_place() const { return halves_.front()->is_in_place; }
  // Whether it runs on a device at new sizes for each token.
  bool is_rebound() const { return caches_.is_on_device() && !prelude_; }
  bool takes_padding() const { return takes_padding_; }
  // The most sequences at a time; and the most tokens in each, if there is a limit.
  int64_t widest_batch() const { return widest_batch_; }
  std::optional<int64_t> context() const { return context_; }
  int64_t vocabulary() const { return vocabulary_; }

  // Forgets all tokens. Each sequence will begin with that many of padding.
  void start(std::vector<int64_t> padding);
  // Takes as many tokens for each sequence, one sequence after another. Gives f32 logits
  // [sequences, vocabulary] for what follows them, which are valid until the next call.
  Tensor feed(std::span<const int64_t> tokens);
  // With the padding.
  int64_t length() const { return length_; }

 private:
  struct Half {
    Half(const Graph& graph, bool appends, const Backend& backend, const Choices& choices,
         int threads);

    Plan plan;
    Runner runner;
    bool is_in_place;
  };

  Tensor run(const Tensor& tokens);
  std::vector<Tensor> inputs_for(const Tensor& tokens) const;
  Extents cache_shape(size_t cache, int64_t length) const;

  DecoderInputs inputs_;
  std::vector<Input> declared_;
  // The one that reads the past; for a merged model, then the one for prompts.
  std::vector<std::unique_ptr<Half>> halves_;
  // For the first of these, on a device.
  std::optional<Prelude> prelude_;
  bool takes_padding_ = false;
  int64_t widest_batch_ = INT64_MAX;
  int64_t longest_run_;
  std::optional<int64_t> context_;
  int64_t vocabulary_;

  std::vector<int64_t> padding_;
  int64_t length_ = 0;
  Caches caches_;
  // Without a cache, [sequences, length].
  Tensor history_;
};

}  // namespace quench
