#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "files.h"
#include "quench/error.h"
#include "quench/measure.h"

namespace quench::cli {
namespace {

void add_estimate(Json& object, const std::string& key, const std::optional<Accuracy>& accuracy,
                  Estimate Accuracy::* member) {
  const Estimate* estimate = accuracy ? &(*accuracy.*member) : nullptr;
  object[key] = accuracy ? Json(estimate->value) : Json();
  object[key + "_interval"] = accuracy ? Json::array({estimate->low, estimate->high}) : Json();
}

Json layers_json(std::span<const LayerAgreement> layers) {
  Json list = Json::array();
  for (const LayerAgreement& layer : layers) {
    Json entry = {{"name", layer.sources[0]},
                  {"sources", layer.sources},
                  {"modules", layer.modules},
                  {"weights", name_of(layer.weights)}};
    if (layer.alone_snr_db) entry["alone_snr_db"] = snr_json(*layer.alone_snr_db);
    entry["accumulated_snr_db"] = snr_json(layer.accumulated_snr_db);
    list.push_back(entry);
  }
  return list;
}

Json agreement_json(const OutputAgreement& output) {
  return {{"snr_db", snr_json(output.snr_db)},
          {"cosine", output.cosine},
          {"top1_agreement", optional_json(output.top1_agreement)}};
}

// The first output's figures also stand at the top.
Json evaluation_json(const Evaluation& evaluation) {
  Json object = {{"samples", evaluation.samples}};
  if (!evaluation.outputs.empty()) object.update(agreement_json(evaluation.outputs[0]));
  add_estimate(object, "accuracy", evaluation.accuracy, &Accuracy::model);
  add_estimate(object, "reference_accuracy", evaluation.accuracy, &Accuracy::reference);
  add_estimate(object, "accuracy_change", evaluation.accuracy, &Accuracy::change);
  if (const std::optional<Perplexity>& text = evaluation.perplexity) {
    object.update({{"perplexity", text->model},
                   {"reference_perplexity", text->reference},
                   {"kl_divergence", text->kl_divergence},
                   {"top1_agreement", text->top1_agreement},
                   {"predicted_tokens", text->tokens}});
  }
  object["warnings"] = evaluation.warnings;
  object["outputs"] = Json::array();
  for (const OutputAgreement& output : evaluation.outputs) {
    Json entry = {{"name", output.name}, {"masked", output.masked}};
    entry.update(agreement_json(output));
    object["outputs"].push_back(entry);
  }
  return object;
}

std::string snr_text(double snr_db) {
  return snr_db == INFINITY ? "identical" : fmt::format("{:.1f}", snr_db);
}

// As a shell word, and as a pattern that matches nothing else.
std::string pattern_for(std::string_view name) {
  std::string word = "'";
  for (const char c : printable(name)) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) word += '\\';
    word += c == '\'' ? "'\\''" : std::string(1, c);
  }
  return word + "'";
}

void print_layers(std::span<const LayerAgreement> layers, bool was_quantized_here) {
  fmt::print("{:>9}  {:>15}  {:<7}  layer\n", "alone, dB", "accumulated, dB", "weights");
  for (const LayerAgreement& layer : layers) {
    fmt::print(
        "{:>9}  {:>15}  {:<7}  {}{}{}\n", layer.alone_snr_db ? snr_text(*layer.alone_snr_db) : "-",
        snr_text(layer.accumulated_snr_db), name_of(layer.weights), printable(layer.sources[0]),
        layer.modules.empty() ? "" : " in " + printable(layer.modules[0]),
        layer.sources.size() > 1 ? fmt::format(" and {} more", layer.sources.size() - 1) : "");
  }
  if (size_of(layers[0].weights) == 1) {
    fmt::print("to leave the worst layer in float, compile {}with --keep-float {}\n",
               was_quantized_here ? "" : "the float model with --quant and ",
               pattern_for(layers[0].sources[0]));
  }
  fmt::print("\n");
}

void print_accuracy(const Accuracy& accuracy) {
  const auto share = [](const Estimate& estimate) {
    return fmt::format("{:.1f}% ({:.1f} to {:.1f})", 100 * estimate.value, 100 * estimate.low,
                       100 * estimate.high);
  };
  fmt::print("accuracy {}, against {} in float\n", share(accuracy.model),
             share(accuracy.reference));
  fmt::print("a change of {:+.1f} points ({:+.1f} to {:+.1f}); 95% intervals, ",
             100 * accuracy.change.value, 100 * accuracy.change.low, 100 * accuracy.change.high);
}

void print_evaluation(const Evaluation& evaluation) {
  size_t width = std::string_view("output").size();
  for (const OutputAgreement& output : evaluation.outputs)
    width = std::max(width, output.name.size());
  fmt::print("{:<{}}  {:>9}  {:>8}  {:>15}\n", "output", width, "SNR, dB", "cosine",
             "top-1 agreement");
  for (const OutputAgreement& output : evaluation.outputs) {
    fmt::print("{:<{}}  {:>9}  {:>8.5f}  {:>15}\n", printable(output.name), width,
               snr_text(output.snr_db), output.cosine,
               output.top1_agreement ? fmt::format("{:.1f}%", 100 * *output.top1_agreement) : "-");
  }
  if (const std::optional<Perplexity>& text = evaluation.perplexity) {
    fmt::print("perplexity {:.3f}, against {:.3f} in float: {:+.2f}%\n", text->model,
               text->reference, 100 * (text->model / text->reference - 1));
    fmt::print("KL divergence {:.4f}, and the same likeliest token at {:.1f}% of {}\n",
               text->kl_divergence, 100 * text->top1_agreement, counted(text->tokens, "position"));
  }
  if (evaluation.accuracy) print_accuracy(*evaluation.accuracy);
  fmt::print("over {}\n", counted(evaluation.samples, "sample"));
}

}  // namespace

void eval_command(const Arguments& arguments, Console& console) {
  if (arguments.input.empty() && !arguments.labels.empty())
    throw Error(ErrorCode::kInvalidArgument, "--labels needs --input");
  Dataset data = arguments.input.empty() ? Dataset() : Dataset::open(arguments.input);
  EvaluationOptions options = {.mask = arguments.compile.mask,
                               .layers = arguments.layers,
                               .threads = arguments.threads,
                               .progress = console.progress()};
  if (!arguments.labels.empty()) options.labels = read_labels(arguments.labels);
  const Model model = open_model(arguments, console);
  const Model reference = open_reference(arguments.against, model.device());
  if (arguments.input.empty()) {
    const Record inputs = generated_inputs(model, arguments);
    console.warn("there is no --input, and generated inputs say little about real accuracy: " +
                 describe(inputs));
    data = Dataset({inputs});
  }

  const Evaluation evaluation = evaluate(model, reference, data, options);
  console.end_progress();
  if (!arguments.compile.mask.empty() &&
      std::ranges::none_of(evaluation.outputs, &OutputAgreement::masked)) {
    console.note(
        "note: --mask left nothing out, as no output has a value for each of its positions");
  }
  for (const std::string& warning : evaluation.warnings) console.warn(warning);
  if (arguments.json) {
    Json object = evaluation_json(evaluation);
    if (arguments.layers) object["layers"] = layers_json(evaluation.layers);
    return print_json(object);
  }
  if (!evaluation.layers.empty()) print_layers(evaluation.layers, model.quant() != "none");
  print_evaluation(evaluation);
}

}  // namespace quench::cli
