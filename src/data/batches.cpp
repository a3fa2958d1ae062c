#include "data/batches.h"

#include <algorithm>

#include "base/arrays.h"
#include "base/checked.h"
#include "base/text.h"
#include "data/decoder_data.h"

namespace quench::data {
namespace {

// A few sentences or one image: enough rows for the kernels, and little memory for the activations.
constexpr int64_t kElementsPerBatch = 512;

Tensor converted(const Tensor& array, const Input& input) {
  if (array.dtype() == input.dtype) return array;
  if (is_float(array.dtype()) != is_float(input.dtype)) {
    const bool is_image = array.dtype() == DType::kU8 && array.rank() >= 3;
    fail(ErrorCode::kInvalidInput, "input {} has type {}, but this model takes {}{}",
         quote(input.name), name_of(array.dtype()), name_of(input.dtype),
         is_image ? "\nif these are raw pixels, scale them as in training and save them as floats"
                  : "");
  }
  Tensor result = cast(array, input.dtype);
  if (!is_float(input.dtype) && to_doubles(result) != to_doubles(array)) {
    fail(ErrorCode::kInvalidInput, "input {} has {} values that do not fit the model's {}",
         quote(input.name), name_of(array.dtype()), name_of(input.dtype));
  }
  return result;
}

template <class Array>
[[noreturn]] void fail_on_missing(const Input& input, const std::vector<Array>& record,
                                  const std::vector<const Node*>& inputs) {
  const auto array_name = [](const Array& array) {
    return array.name.empty() ? "one without a name" : quote(array.name);
  };
  fail(ErrorCode::kInvalidInput,
       "the data has no array of numbers for the input {}; it has {}\nthe model takes {}: use an "
       ".npz with these keys, or NAME=FILE",
       quote(input.name), record.empty() ? "no arrays" : join(record, ", ", array_name),
       join(inputs, ", ", [](const Node* node) { return quote(node->as<Input>()->name); }));
}

const Extents& shape_of(const NamedTensor& array) { return array.tensor.shape(); }
const Extents& shape_of(const ArrayStream& array) { return array.shape; }
void append(std::vector<NamedTensor>& record, const NamedTensor& array) { record.push_back(array); }
void append(std::vector<ArrayStream>& record, const NamedTensor& array) {
  record.push_back(ArrayStream::of(array));
}

// Images whose channels are open are left alone: they could as well lack that axis.
bool lacks_batch_axis(const Extents& shape, const Input& input) {
  if (shape.empty() || shape.size() + 1 != input.shape.size()) return false;
  const auto fits = [](const Dim& size, int64_t given) {
    return !size.is_constant() || size == given;
  };
  return fits(input.shape[0], 1) && (shape.size() < 3 || input.shape[1].is_constant()) &&
         std::ranges::equal(std::span(input.shape).subspan(1), shape, fits);
}

NamedTensor as_one_sample(const NamedTensor& array) {
  Extents shape = array.tensor.shape();
  shape.insert(shape.begin(), 1);
  return {array.name, array.tensor.reshaped(shape)};
}

// One for each input, in their order.
template <class Array>
std::vector<Array> arrays_for(const std::vector<Array>& given, const Graph& graph) {
  const std::vector<const Node*> nodes = graph.inputs();
  const FindShape find = [&](const std::string& name) {
    const auto array = std::ranges::find(given, name, &Array::name);
    return array != given.end() ? &shape_of(*array) : nullptr;
  };
  std::vector<Array> record = given;
  for (const NamedTensor& array : missing_decoder_inputs(graph, find)) append(record, array);
  std::vector<Array> arrays;
  for (const Node* node : nodes) {
    const Input& input = *node->as<Input>();
    auto array = std::ranges::find(record, input.name, &Array::name);
    if (array == record.end() && input_without_name(graph) == &input)
      array = std::ranges::find(record, "", &Array::name);
    if (array == record.end()) fail_on_missing(input, given, nodes);
    arrays.push_back(*array);
  }
  return arrays;
}

}  // namespace

std::vector<Tensor> inputs_from(const Record& record, const Graph& graph, bool adds_batch_axes) {
  const std::vector<const Node*> nodes = graph.inputs();
  std::vector<Tensor> inputs;
  for (const NamedTensor& array : arrays_for(record, graph)) {
    const Input& input = *nodes[inputs.size()]->as<Input>();
    const bool is_sample = adds_batch_axes && lacks_batch_axis(array.tensor.shape(), input);
    inputs.push_back(converted(is_sample ? as_one_sample(array).tensor : array.tensor, input));
  }
  return inputs;
}

Batches::Batches(Dataset data, const Graph& graph, std::optional<int64_t> size)
    : data_(std::move(data)), graph_(graph), size_(size) {
  for (const Node* node : graph.inputs()) {
    const Shape& shape = node->as<Input>()->shape;
    if (!batch_axis_ && !shape.empty()) batch_axis_ = shape[0];
  }
  if (!batch_axis_) return;
  if (batch_axis_->is_constant()) allowed_ = {"", batch_axis_->constant(), batch_axis_->constant()};
  for (const SymbolRange& range : graph.ranges) {
    if (Dim::symbol(range.symbol) == *batch_axis_) allowed_ = range;
  }
  if (size && (*size < std::max<int64_t>(allowed_.low, 1) || *size > allowed_.high)) {
    fail(ErrorCode::kInvalidArgument, "this model does not take batches of {}{}", *size,
         allowed_.low == allowed_.high ? fmt::format("; its batch size is {}", allowed_.low) : "");
  }
}

bool Batches::read_record() {
  if (records_read_ == data_.size()) return false;
  record_ = arrays_for(stream_record(data_, records_read_++), graph_);
  const std::vector<const Node*> nodes = graph_.inputs();
  for (size_t i = 0; i < record_.size(); ++i) {
    ArrayStream& array = record_[i];
    if (lacks_batch_axis(array.shape, *nodes[i]->as<Input>()))
      array = ArrayStream::of(as_one_sample({array.name, array.next(array.shape[0])}));
  }
  position_ = 0;
  find_samples();
  uncut_.assign(record_.size(), {});
  for (size_t i = 0; i < record_.size(); ++i) {
    if (!is_cut_[i])
      uncut_[i] = record_[i].next(record_[i].shape.empty() ? 1 : record_[i].shape[0]);
  }
  return true;
}

void Batches::find_samples() {
  record_samples_ = 1;
  is_cut_.assign(record_.size(), false);
  const Input* first = nullptr;
  const std::vector<const Node*> nodes = graph_.inputs();
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Input& input = *nodes[i]->as<Input>();
    // An array of the wrong rank is left whole, for the error to show its shape.
    if (input.shape.empty() || record_[i].shape.size() != input.shape.size() || allowed_.high == 0)
      continue;
    const int64_t samples = record_[i].shape[0];
    // Exporters may give each input a batch symbol of its own.
    const bool has_own_symbol =
        first != nullptr && !input.shape[0].is_constant() && samples == record_samples_;
    if (input.shape[0] != *batch_axis_ && !has_own_symbol) continue;
    if (first != nullptr && samples != record_samples_) {
      fail(ErrorCode::kInvalidInput, "input {} has {} samples, but {} has {}", quote(input.name),
           samples, quote(first->name), record_samples_);
    }
    if (first == nullptr) first = &input;
    record_samples_ = samples;
    is_cut_[i] = true;
  }
  if (!has_samples_elsewhere()) return;
  record_samples_ = 1;
  is_cut_.assign(record_.size(), false);
}

bool Batches::has_samples_elsewhere() const {
  const std::vector<const Node*> nodes = graph_.inputs();
  for (size_t i = 0; i < nodes.size() && !batch_axis_.value_or(0).is_constant(); ++i) {
    const Shape& shape = nodes[i]->as<Input>()->shape;
    if (is_cut_[i] || record_[i].shape.size() != shape.size()) continue;
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      if (!shape[axis].is_constant() && record_[i].shape[axis] == record_samples_) return true;
    }
  }
  return false;
}

std::optional<Batch> Batches::next() {
  while (position_ == record_samples_) {
    if (!read_record()) return std::nullopt;
  }
  int64_t elements = 1;
  for (const ArrayStream& array : record_) elements += element_count(array.shape) / record_samples_;
  const int64_t wanted = size_.value_or(std::max<int64_t>(kElementsPerBatch / elements, 1));
  Batch batch = {.is_cut = is_cut_};
  batch.samples = std::min(std::max<int64_t>(std::clamp(wanted, allowed_.low, allowed_.high), 1),
                           record_samples_ - position_);
  const bool is_whole = std::ranges::count(is_cut_, true) == 0;
  batch.rows = is_whole ? batch.samples : std::max(batch.samples, allowed_.low);
  const std::vector<const Node*> nodes = graph_.inputs();
  for (size_t i = 0; i < record_.size(); ++i) {
    const Tensor part =
        converted(is_cut_[i] ? record_[i].next(batch.samples) : uncut_[i], *nodes[i]->as<Input>());
    std::vector<Tensor> pieces = {part};
    if (is_cut_[i]) pieces.resize(1 + batch.rows - batch.samples, part.rows(batch.samples - 1, 1));
    batch.inputs.push_back(pieces.size() == 1 ? pieces[0] : concatenate(pieces, 0));
  }
  position_ += batch.samples;
  const double share_of_record =
      static_cast<double>(position_) / static_cast<double>(record_samples_);
  batch.done = (static_cast<double>(records_read_ - 1) + share_of_record) /
               static_cast<double>(data_.size());
  return batch;
}

}  // namespace quench::data
