#include "quench/generate.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "api/model_state.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "runtime/decoder.h"
#include "runtime/sampling.h"

namespace quench {
namespace {

std::optional<DType> cache_type(const std::string& name, const std::string& precision) {
  if (name.empty())
    return precision == "f16" || precision == "bf16" ? dtype_named(precision)
                                                     : std::optional<DType>();
  if (name == "fp8") return DType::kE4M3;
  if (name == "f32" || name == "f16" || name == "bf16") return dtype_named(name);
  fail(ErrorCode::kInvalidArgument, "cache is {}, but must be f32, f16, bf16 or fp8", quote(name));
}

}  // namespace

struct Generator::State {
  struct Sequence {
    size_t index = 0;
    std::mt19937_64 random;
    bool has_ended = false;
  };

  State(const Model& shared, const GeneratorOptions& given)
      : model(shared),
        decoder(model.state().file.graph, *backend_of(model), model.state().choices, given.threads,
                cache_type(given.cache, model.state().file.precision)) {
    if (!decoder.has_cache()) {
      notes.emplace_back(
          "the model has no past inputs, so each token computes all those before it again");
    } else if (!decoder.is_in_place()) {
      notes.emplace_back("the model's keys and values are copied for each token");
    } else if (decoder.is_rebound()) {
      notes.emplace_back(
          "more than attention reads along the model's past, so the GPU's kernels are prepared "
          "again for each token");
    }
  }

  void check_room(int64_t tokens) const {
    if (tokens <= decoder.context().value_or(INT64_MAX)) return;
    fail(
        ErrorCode::kInvalidInput,
        "the context is full: the model takes {} tokens, and this needs {}\nshorten the prompt, or "
        "ask for fewer new tokens",
        *decoder.context(), tokens);
  }

  // Those that can run together, padded on the left.
  void start_batch() {
    const size_t longest = prompts[waiting.front()].size();
    std::vector<int64_t> padding;
    running.clear();
    pending.clear();
    made = 0;
    while (!waiting.empty() && std::ssize(running) < decoder.widest_batch() &&
           (decoder.takes_padding() || prompts[waiting.front()].size() == longest)) {
      const size_t index = waiting.front();
      waiting.pop_front();
      std::seed_seq seeds = {options.seed, options.seed >> 32, uint64_t{index}};
      running.push_back({index, std::mt19937_64(seeds)});
      padding.push_back(static_cast<int64_t>(longest - prompts[index].size()));
      pending.insert(pending.end(), padding.back(), prompts[index][0]);
      pending.insert(pending.end(), prompts[index].begin(), prompts[index].end());
    }
    decoder.start(std::move(padding));
  }

  void advance() {
    check_room(decoder.length() + std::ssize(pending) / std::ssize(running));
    const Tensor logits = decoder.feed(pending);
    pending.resize(running.size());
    ++made;
    for (size_t i = 0; i < running.size(); ++i) {
      Sequence& sequence = running[i];
      if (sequence.has_ended) continue;
      pending[i] = sample_token(logits.rows(i, 1).elements<float>(), options, sequence.random);
      fresh.push_back({sequence.index, pending[i]});
      sequence.has_ended =
          made == options.max_new_tokens || std::ranges::count(options.stop, pending[i]) > 0;
    }
  }

  Model model;
  Decoder decoder;
  std::vector<std::string> notes;

  GenerateOptions options;
  std::vector<Tokens> prompts;
  // Their indices, the longest first.
  std::deque<size_t> waiting;
  std::vector<Sequence> running;
  // What the decoder gets next.
  Tokens pending;
  int64_t made = 0;
  std::vector<NewToken> fresh;
};

Generator::Generator(const Model& model, const GeneratorOptions& options) {
  check_threads(options.threads);
  state_ = std::make_unique<State>(model, options);
}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

std::optional<int64_t> Generator::context() const { return state_->decoder.context(); }
const std::vector<std::string>& Generator::notes() const { return state_->notes; }

void Generator::start(std::vector<Tokens> prompts, const GenerateOptions& options) {
  State& state = *state_;
  state.running.clear();
  state.waiting.clear();
  check_sampling(options);
  for (size_t i = 0; i < prompts.size(); ++i) {
    if (prompts[i].empty()) fail(ErrorCode::kInvalidInput, "prompt {} has no tokens", i);
    state.check_room(std::ssize(prompts[i]));
    for (const int64_t token : prompts[i]) {
      if (token >= 0 && token < state.decoder.vocabulary()) continue;
      fail(ErrorCode::kInvalidInput, "prompt {} has the token {}, but the model knows 0 to {}", i,
           token, state.decoder.vocabulary() - 1);
    }
  }
  state.options = options;
  state.prompts = std::move(prompts);
  if (options.max_new_tokens > 0) state.waiting.resize(state.prompts.size());
  std::iota(state.waiting.begin(), state.waiting.end(), 0);
  std::ranges::stable_sort(state.waiting, std::greater(),
                           [&](size_t i) { return state.prompts[i].size(); });
}

std::span<const NewToken> Generator::step() {
  State& state = *state_;
  state.fresh.clear();
  if (std::ranges::all_of(state.running, &State::Sequence::has_ended)) {
    if (state.waiting.empty()) return {};
    state.start_batch();
  }
  try {
    state.advance();
  } catch (...) {
    start({});
    throw;
  }
  return state.fresh;
}

std::vector<Tokens> Generator::generate(std::vector<Tokens> prompts, const GenerateOptions& options,
                                        const std::function<bool(const NewToken&)>& on_token) {
  std::vector<Tokens> results(prompts.size());
  start(std::move(prompts), options);
  for (std::span<const NewToken> fresh = step(); !fresh.empty(); fresh = step()) {
    for (const NewToken& next : fresh) {
      results[next.sequence].push_back(next.token);
      if (on_token && !on_token(next)) return results;
    }
  }
  return results;
}

std::vector<Tokens> Model::generate(std::vector<Tokens> prompts,
                                    const GenerateOptions& options) const {
  return Generator(*this).generate(std::move(prompts), options);
}

}  // namespace quench
