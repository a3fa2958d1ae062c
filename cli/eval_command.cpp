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

// JSON has no infinities: no error is null, and an error without bound is this.
constexpr double kLowestSnr = -999;

Json optional_json(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json agreement_json(const OutputAgreement& output) {
  return {
      {"snr_db", output.snr_db == INFINITY ? Json() : Json(std::fmax(output.snr_db, kLowestSnr))},
      {"cosine", output.cosine},
      {"top1_agreement", optional_json(output.top1_agreement)}};
}

// The first output's figures also stand at the top.
Json evaluation_json(const Evaluation& evaluation) {
  Json object = {{"samples", evaluation.samples}};
  if (!evaluation.outputs.empty()) object.update(agreement_json(evaluation.outputs[0]));
  object["accuracy"] = optional_json(evaluation.accuracy);
  object["reference_accuracy"] = optional_json(evaluation.reference_accuracy);
  object["warnings"] = evaluation.warnings;
  object["outputs"] = Json::array();
  for (const OutputAgreement& output : evaluation.outputs) {
    Json entry = {{"name", output.name}, {"masked", output.masked}};
    entry.update(agreement_json(output));
    object["outputs"].push_back(entry);
  }
  return object;
}

void print_evaluation(const Evaluation& evaluation) {
  size_t width = std::string_view("output").size();
  for (const OutputAgreement& output : evaluation.outputs)
    width = std::max(width, output.name.size());
  fmt::print("{:<{}}  {:>9}  {:>8}  {:>15}\n", "output", width, "SNR, dB", "cosine",
             "top-1 agreement");
  for (const OutputAgreement& output : evaluation.outputs) {
    fmt::print("{:<{}}  {:>9}  {:>8.5f}  {:>15}\n", printable(output.name), width,
               output.snr_db == INFINITY ? "identical" : fmt::format("{:.1f}", output.snr_db),
               output.cosine,
               output.top1_agreement ? fmt::format("{:.1f}%", 100 * *output.top1_agreement) : "-");
  }
  if (evaluation.accuracy) {
    fmt::print("accuracy {:.1f}%, against {:.1f}% in float, ", 100 * *evaluation.accuracy,
               100 * *evaluation.reference_accuracy);
  }
  fmt::print("over {}\n", counted(evaluation.samples, "sample"));
}

}  // namespace

void eval_command(const Arguments& arguments, Console& console) {
  if (arguments.input.empty() && !arguments.labels.empty())
    throw Error(ErrorCode::kInvalidArgument, "--labels needs --input");
  Dataset data = arguments.input.empty() ? Dataset() : Dataset::open(arguments.input);
  EvaluationOptions options = {
      .mask = arguments.compile.mask, .threads = arguments.threads, .progress = console.progress()};
  if (!arguments.labels.empty()) options.labels = read_labels(arguments.labels);
  const Model model = open_model(arguments, console);
  const Model reference = open_reference(arguments.against);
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
  if (arguments.json) return print_json(evaluation_json(evaluation));
  print_evaluation(evaluation);
}

}  // namespace quench::cli
