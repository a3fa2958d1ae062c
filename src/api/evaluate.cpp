#include <algorithm>
#include <cmath>

#include "api/model_state.h"
#include "base/arrays.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/samples.h"
#include "lower/target.h"
#include "passes/tokens/decode.h"
#include "quant/errors/accuracy.h"
#include "quant/errors/layer_errors.h"
#include "quant/errors/perplexity.h"
#include "quench/measure.h"

namespace quench {
namespace {

const Tensor* find(const Record& record, const std::string& name) {
  const auto found = std::ranges::find(record, name, &NamedTensor::name);
  return found != record.end() ? &found->tensor : nullptr;
}

std::string names_in(const Record& record) {
  return join(record, ", ", [](const NamedTensor& array) { return quote(array.name); });
}

// Without the rows that only fill the batch.
Record real_rows(Record record, const data::Batch& batch) {
  for (NamedTensor& array : record) {
    if (array.tensor.rank() > 0 && array.tensor.shape()[0] == batch.rows)
      array.tensor = array.tensor.rows(0, batch.samples);
  }
  return record;
}

const Tensor& counterpart(const NamedTensor& output, const Record& references) {
  const Tensor* reference = find(references, output.name);
  if (reference == nullptr) {
    fail(ErrorCode::kInvalidModel, "the reference model has no output {}; it has {}",
         quote(output.name), names_in(references));
  }
  if (reference->shape() != output.tensor.shape()) {
    fail(ErrorCode::kInvalidModel, "output {} has shape {}, but {} in the reference model",
         quote(output.name), to_string(output.tensor.shape()), to_string(reference->shape()));
  }
  return *reference;
}

const NamedTensor& class_scores(const Record& outputs, int64_t samples) {
  const auto scores = std::ranges::find_if(outputs, [&](const NamedTensor& output) {
    return top_classes(output.tensor) && output.tensor.shape()[0] == samples;
  });
  if (scores == outputs.end())
    fail(ErrorCode::kInvalidArgument,
         "labels need an output of shape [samples, classes], and the model has none");
  return *scores;
}

// Before the long work, since labels that do not match would waste it.
void check_label_count(const Dataset& data, const Graph& graph, int64_t labels) {
  const int64_t samples = data::count_samples(data, graph);
  if (samples != labels)
    fail(ErrorCode::kInvalidInput, "there are {} labels for {} samples", labels, samples);
}

// The name of an input that seems to mark padding which the outputs have values for; or nothing.
std::string unused_mask(const Record& inputs, const Record& outputs) {
  for (const NamedTensor& input : inputs) {
    if (input.name.find("mask") == std::string::npos || input.tensor.rank() < 2) continue;
    const bool fits = std::ranges::any_of(
        outputs, [&](const NamedTensor& output) { return can_mask(input.tensor, output.tensor); });
    if (fits && std::ranges::count(to_doubles(input.tensor), 0) > 0) return input.name;
  }
  return {};
}

void add_figures(const Graph& graph, std::span<const Agreement> agreements,
                 Evaluation& evaluation) {
  if (std::ranges::none_of(agreements, &Agreement::compared)) {
    fail(ErrorCode::kInvalidInput,
         "there is nothing to compare: every output value is masked, NaN or infinite");
  }
  for (size_t i = 0; i < agreements.size(); ++i) {
    const Agreement& agreement = agreements[i];
    const std::string& name = graph.outputs[i].name;
    evaluation.outputs.push_back({name, agreement.snr_db(), agreement.cosine(),
                                  agreement.top1_agreement(), agreement.was_masked()});
    if (agreement.snr_db() == -INFINITY) {
      evaluation.warnings.push_back(
          fmt::format("output {} has no SNR: it has NaN or infinite values in only one of the "
                      "models, or is all zeros in the reference",
                      quote(name)));
    }
    if (agreement.not_finite() == 0) continue;
    evaluation.warnings.push_back(fmt::format(
        "{} values of output {} are NaN or infinite in both models, and are left out of its SNR",
        agreement.not_finite(), quote(name)));
  }
}

LayerAgreement describe_layer(const LayerPair& pair, const LayerEnergies& energies) {
  LayerAgreement layer = {.weights = pair.quantized.weight_type,
                          .accumulated_snr_db = energies.accumulated.snr_db()};
  if (!energies.alone.empty()) layer.alone_snr_db = energies.alone.snr_db();
  for (const Source& source : pair.sources) {
    layer.sources.push_back(source.node);
    if (!source.module.empty() && std::ranges::count(layer.modules, source.module) == 0)
      layer.modules.push_back(source.module);
  }
  return layer;
}

void add_layers(const Model& model, const Model& reference, const Dataset& data,
                const EvaluationOptions& options, Evaluation& evaluation) {
  const Graph& quantized = model.state().file.graph;
  const Graph& exact = reference.state().file.graph;
  const std::unique_ptr<Backend> backend = backend_for({}, model.device(), "f32");
  const WatchOptions watch = {options.threads, options.mask, [&](double done) {
                                if (options.progress) options.progress("measuring layers", done);
                              }};
  watch.progress(0);
  const auto [pairs, unpaired] = pair_layers(quantized, exact, data, *backend, watch);
  const std::vector<LayerEnergies> energies =
      measure_layers(quantized, exact, pairs, data, *backend, watch);
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (!energies[i].accumulated.empty())
      evaluation.layers.push_back(describe_layer(pairs[i], energies[i]));
  }
  std::ranges::stable_sort(evaluation.layers, {}, [](const LayerAgreement& layer) {
    return layer.alone_snr_db.value_or(INFINITY);
  });
  if (!unpaired.empty()) {
    evaluation.warnings.push_back(fmt::format(
        "{} of {} quantized layers, such as {}, are not listed: their results are integers, or the "
        "reference model has no layer with the same weights and sizes",
        unpaired.size(), unpaired.size() + pairs.size(), label_of(unpaired[0]->sources)));
  } else if (pairs.empty()) {
    evaluation.warnings.emplace_back(
        "--layers lists nothing, as the model has no quantized layer outside branches and loops");
  }
}

// Whether the model has logits for its tokens, and sees no later token. Without a cache, only a
// change to the second one shows that.
bool predicts_tokens(const Graph& graph, const DecoderInputs& decoder, Record inputs,
                     const Record& outputs, Session& session) {
  const std::optional<size_t> index = find_logits(graph);
  if (!index) return false;
  const NamedTensor& logits = outputs[*index];
  Tensor& tokens = inputs[decoder.tokens].tensor;
  if (tokens.size() == 0 || logits.tensor.shape()[1] != tokens.shape()[1]) return false;
  if (!decoder.pasts.empty()) return true;
  std::vector<int64_t> ids = to_integers(tokens);
  const int64_t vocabulary = logits.tensor.shape()[2];
  const auto has_a_row_each = [&](const Node& node) {
    return node.as<Gather>() != nullptr &&
           graph.type(node.inputs[0]).shape[node.as<Gather>()->axis] == vocabulary;
  };
  if (tokens.shape()[1] < 2 || std::ranges::none_of(graph.nodes, has_a_row_each)) return false;
  const auto first_position = [&] {
    const Tensor all = counterpart(logits, session.run(inputs));
    return all.reshaped({all.size()}).rows(0, vocabulary).clone();
  };
  const Tensor before = first_position();
  ids[1] = ids[1] == 0 ? 1 : 0;
  tokens = integer_tensor_of(tokens.dtype(), tokens.shape(), ids);
  return identical(first_position(), before);
}

Evaluation compare_outputs(const Model& model, const Model& reference, const Dataset& data,
                           const EvaluationOptions& options) {
  const Graph& graph = model.state().plan.graph;
  const std::vector<TensorInfo> input_infos = model.inputs();
  if (options.labels) check_label_count(data, graph, std::ssize(*options.labels));
  Session session(model, options.threads);
  Session reference_session(reference, options.threads);

  Evaluation evaluation;
  std::vector<Agreement> agreements(graph.outputs.size());
  std::string padding;
  AccuracyCounts accuracy;
  std::optional<DecoderInputs> decoder = find_decoder_inputs(graph);
  Predictions predictions;
  const std::string& mask_name = options.mask.empty() ? model.ragged() : options.mask;
  data::Batches batches(data, graph);
  while (const std::optional<data::Batch> batch = batches.next()) {
    Record inputs;
    for (const Tensor& input : batch->inputs)
      inputs.push_back({input_infos[inputs.size()].name, input});
    const Record real_inputs = real_rows(inputs, *batch);
    const Tensor* mask = mask_name.empty() ? nullptr : find(real_inputs, mask_name);
    if (!options.mask.empty() && mask == nullptr) {
      fail(ErrorCode::kInvalidArgument, "--mask names {}, but the model's inputs are {}",
           quote(options.mask), names_in(inputs));
    }
    const Record outputs = real_rows(session.run(inputs), *batch);
    const Record references = real_rows(with_context([] { return "the reference model"; },
                                                     [&] { return reference_session.run(inputs); }),
                                        *batch);
    for (size_t i = 0; i < outputs.size(); ++i)
      agreements[i].add(outputs[i].tensor, counterpart(outputs[i], references), mask);
    if (mask == nullptr && padding.empty()) padding = unused_mask(inputs, outputs);
    if (decoder && evaluation.samples == 0 &&
        (batch->rows > batch->samples ||
         !predicts_tokens(model.state().file.graph, *decoder, inputs, outputs, reference_session)))
      decoder.reset();
    if (decoder) {
      const NamedTensor& logits = outputs[*find_logits(graph)];
      const Tensor& tokens = real_inputs[decoder->tokens].tensor;
      const Tensor* real = decoder->mask ? &real_inputs[*decoder->mask].tensor : nullptr;
      predictions.add(logits.tensor, counterpart(logits, references), tokens,
                      real != nullptr && real->shape() == tokens.shape() ? real : nullptr);
    }
    if (options.labels) {
      const NamedTensor& scores = class_scores(outputs, batch->samples);
      const std::span<const int64_t> labels =
          std::span(*options.labels).subspan(evaluation.samples, batch->samples);
      accuracy.add(scores.tensor, counterpart(scores, references), labels);
    }
    evaluation.samples += batch->samples;
    if (options.progress) options.progress("evaluating", batch->done);
  }
  if (evaluation.samples == 0) fail(ErrorCode::kInvalidInput, "the data has no samples");

  add_figures(graph, agreements, evaluation);
  evaluation.perplexity = predictions.figures();
  if (!padding.empty()) {
    evaluation.warnings.push_back(
        fmt::format("padded positions count in these figures; to leave them out, add --mask {}",
                    quote(padding)));
  }
  if (reference.quant() != "none")
    evaluation.warnings.emplace_back("the reference model is itself quantized");
  if (options.labels) evaluation.accuracy = accuracy.estimates();
  return evaluation;
}

}  // namespace

Evaluation evaluate(const Model& model, const Model& reference, const Dataset& data,
                    const EvaluationOptions& options) {
  Evaluation evaluation = compare_outputs(model, reference, data, options);
  if (options.layers) add_layers(model, reference, data, options, evaluation);
  return evaluation;
}

}  // namespace quench
