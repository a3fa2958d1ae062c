#include "runtime/decoder.h"

#include <algorithm>

#include "base/arrays.h"
#include "base/checked.h"
#include "base/text.h"
#include "lower/lower.h"

namespace quench {
namespace {

// A longer prompt goes in pieces, which bounds its mask and its activations.
constexpr int64_t kLongestRun = 512;

DecoderInputs inputs_of(const Graph& graph) {
  const std::optional<DecoderInputs> inputs = find_decoder_inputs(graph);
  if (inputs) return *inputs;
  fail(ErrorCode::kUnsupported,
       "the model is no language model: its inputs are {}\nit may have tokens [batch, tokens], "
       "attention_mask, position_ids, use_cache_branch, and inputs named past.. of an open length",
       join(graph.inputs(), ", ", [](const Node* node) { return quote(node->as<Input>()->name); }));
}

int64_t largest(const Graph& graph, const Dim& size) {
  if (size.is_constant()) return size.constant();
  for (const SymbolRange& range : graph.ranges) {
    if (Dim::symbol(range.symbol) == size) return range.high;
  }
  return INT64_MAX;
}

// [rows, columns] of element(row, column).
template <class Element>
Tensor table_of(DType dtype, int64_t rows, int64_t columns, const Element& element) {
  Extents values(rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) values[i * columns + j] = element(i, j);
  }
  return integer_tensor_of(dtype, {rows, columns}, values);
}

}  // namespace

Decoder::Half::Half(const Graph& graph, bool appends, const Backend& backend,
                    const Choices& choices, int threads)
    : plan(lower(graph, backend)), runner(plan, choices, threads), is_in_place(appends) {
  for (size_t i = 1; i < plan.graph.outputs.size(); ++i) is_in_place &= runner.can_place(i);
}

Decoder::Decoder(const Graph& graph, const Backend& backend, const Choices& choices, int threads,
                 std::optional<DType> cache)
    : inputs_(inputs_of(graph)) {
  const DecodeStep step = decode_step(graph, inputs_, {cache});
  for (const Node* node : step.graph.inputs()) declared_.push_back(*node->as<Input>());
  const Shape& tokens = declared_[inputs_.tokens].shape;
  if (tokens[1].is_constant() && (tokens[1] != 1 || !has_cache())) {
    fail(ErrorCode::kUnsupported,
         "the model takes exactly {} tokens, and decoding needs that size open",
         to_string(tokens[1]));
  }
  const auto add_half = [&](const Graph& half, bool appends) {
    halves_.push_back(std::make_unique<Half>(half, appends, backend, choices, threads));
  };
  const std::optional<SplitStep> split = has_cache() && step.appends && backend.accelerator()
                                             ? split_step(step.graph, inputs_)
                                             : std::nullopt;
  if (split) prelude_.emplace(*split, inputs_);
  add_half(split ? split->main : step.graph, step.appends);
  if (has_cache() && is_in_place()) caches_ = Caches(halves_[0]->runner.queue());
  if (inputs_.uses_cache) add_half(decode_step(graph, inputs_, {cache, false}).graph, false);
  takes_padding_ = step.takes_padding;
  widest_batch_ = largest(graph, tokens[0]);
  longest_run_ = inputs_.uses_cache ? INT64_MAX : std::min(largest(graph, tokens[1]), kLongestRun);
  context_ = step.context;
  vocabulary_ = step.graph.type(step.graph.outputs[0].value).shape[1].constant();
}

void Decoder::start(std::vector<int64_t> padding) {
  padding_ = std::move(padding);
  length_ = 0;
  history_ = Tensor(DType::kI64, {std::ssize(padding_), 0});
  Extents row_bytes;
  for (size_t i = 0; i < inputs_.pasts.size(); ++i) {
    row_bytes.push_back(checked_multiply(element_count(cache_shape(i, 1)),
                                         size_of(declared_[inputs_.pasts[i]].dtype)));
  }
  caches_.start(std::move(row_bytes));
}

Tensor Decoder::feed(std::span<const int64_t> tokens) {
  const int64_t batch = std::ssize(padding_);
  const int64_t count = std::ssize(tokens) / batch;
  const Tensor all(DType::kI64, {batch, count}, tokens.data());
  if (!has_cache()) {
    history_ = concatenate({{history_, all}}, 1);
    length_ = 0;
    return run(history_);
  }
  Tensor logits;
  for (int64_t first = 0; first < count; first += std::min(longest_run_, count))
    logits =
        run(strided_copy(all, {batch, std::min(longest_run_, count - first)}, {{count, 1}}, first));
  return logits;
}

Extents Decoder::cache_shape(size_t cache, int64_t length) const {
  Extents shape = {length};
  for (const Dim& size : std::span(declared_[inputs_.pasts[cache]].shape).subspan(1))
    shape.push_back(size.is_constant() ? size.constant() : std::ssize(padding_));
  return shape;
}

std::vector<Tensor> Decoder::inputs_for(const Tensor& tokens) const {
  const int64_t batch = tokens.shape()[0];
  const int64_t count = tokens.shape()[1];
  std::vector<Tensor> inputs(declared_.size());
  inputs[inputs_.tokens] = cast(tokens, declared_[inputs_.tokens].dtype);
  if (const std::optional<size_t> mask = inputs_.mask) {
    inputs[*mask] = table_of(declared_[*mask].dtype, batch, length_ + count,
                             [&](int64_t i, int64_t j) { return j >= padding_[i] ? 1 : 0; });
  }
  if (const std::optional<size_t> positions = inputs_.positions) {
    inputs[*positions] = table_of(
        declared_[*positions].dtype, batch, count,
        [&](int64_t i, int64_t j) { return std::max<int64_t>(length_ + j - padding_[i], 0); });
  }
  if (const std::optional<size_t> flag = inputs_.uses_cache)
    inputs[*flag] = integer_tensor_of(DType::kBool, evaluate(declared_[*flag].shape, {}),
                                      {{length_ > 0 ? 1 : 0}});
  for (size_t i = 0; i < inputs_.pasts.size(); ++i)
    inputs[inputs_.pasts[i]] =
        Tensor(declared_[inputs_.pasts[i]].dtype, cache_shape(i, length_), caches_.at(i));
  return inputs;
}

Tensor Decoder::run(const Tensor& tokens) {
  Half& half = length_ == 0 ? *halves_.back() : *halves_.front();
  Prelude* prelude = prelude_ && &half == halves_.front().get() ? &*prelude_ : nullptr;
  const int64_t count = tokens.shape()[1];
  std::vector<Tensor> inputs = inputs_for(tokens);
  const int64_t window = prelude != nullptr && half.is_in_place && count == 1
                             ? prelude->window_for(inputs, length_)
                             : length_;
  caches_.reserve(window + count, length_);
  std::vector<std::byte*> places = {nullptr};
  for (const size_t past : inputs_.pasts) {
    places.push_back(caches_.at(places.size() - 1));
    inputs[past].refer_to(places.back());
  }
  if (prelude != nullptr) inputs = prelude->main_inputs(inputs, window);
  const std::span<const Tensor> outputs =
      half.runner.run_at(inputs, std::span(places).first(half.is_in_place ? places.size() : 0));
  for (size_t i = 1; i < outputs.size() && !half.is_in_place; ++i) {
    if (outputs[i].shape() != cache_shape(i - 1, length_ + count)) {
      fail(ErrorCode::kUnsupported, "output {} does not hold the past and the new tokens",
           quote(half.plan.graph.outputs[i].name));
    }
    caches_.write(i - 1, outputs[i]);
  }
  if (window > length_) caches_.copy_row(window, length_);
  length_ += count;
  return outputs[0];
}

}  // namespace quench
