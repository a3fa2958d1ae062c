#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "files.h"

namespace quench::cli {
namespace {

std::string size_text(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

double total_time(const TuningTable& table) {
  return std::ranges::find(table.candidates, true, &CandidateTime::chosen)
             ->microseconds.value_or(0) *
         table.count;
}

// Only the steps that matter; --dump and --json have them all.
void show_tuning(const std::vector<TuningTable>& tables, Console& console) {
  double total = 0;
  for (const TuningTable& table : tables) total += total_time(table);
  for (const TuningTable& table : tables) {
    if (total_time(table) >= total / 25) console.note(to_string(table));
  }
}

void print_float_layers(const std::vector<FloatLayer>& layers) {
  // Those without weights are many and alike, so they share a line.
  std::map<std::string, std::vector<std::string>> weightless;
  for (const FloatLayer& layer : layers) {
    if (layer.has_weights) {
      fmt::print("left float  {}: {}\n", layer.name, layer.reason);
    } else {
      weightless[layer.reason].push_back(layer.name);
    }
  }
  for (const auto& [reason, names] : weightless) {
    fmt::print("left float  {}{}: {}\n", names[0],
               names.size() > 1 ? fmt::format(" and {} like it", names.size() - 1) : "", reason);
  }
}

void print_summary(const Arguments& arguments, const Compilation& compilation, size_t bytes,
                   double seconds) {
  const CompileReport& report = compilation.report;
  const bool is_quantized = compilation.model.quant() != "none";
  fmt::print("wrote       {} in {:.1f} s: {} for {}\n", arguments.output.string(), seconds,
             is_quantized ? compilation.model.quant() : "float", compilation.model.target());
  fmt::print("size        {} -> {}\n", size_text(report.source_bytes), size_text(bytes));
  if (!is_quantized)
    return fmt::print("quantized   nothing; --quant int8 makes it smaller and faster\n");
  fmt::print(
      "quantized   {} of {} with weights ({:.1f}% of all multiply-adds){}\n",
      report.quantized_products, counted(report.products, "product"), 100 * report.quantized_share,
      report.quantized_tables > 0 ? ", " + counted(report.quantized_tables, "embedding table")
                                  : "");
  if (report.calibration_samples > 0) {
    fmt::print("smoothed    {}, from {}\n", counted(report.smoothed_products, "product"),
               counted(report.calibration_samples, "sample"));
  }
  print_float_layers(report.float_layers);
}

Json tuning_json(const std::vector<TuningTable>& tables) {
  Json list = Json::array();
  for (const TuningTable& table : tables) {
    Json candidates = Json::array();
    for (const CandidateTime& candidate : table.candidates) {
      candidates.push_back({{"candidate", candidate.name},
                            {"us", candidate.microseconds ? Json(*candidate.microseconds) : Json()},
                            {"share_of_best", candidate.share_of_best},
                            {"chosen", candidate.chosen}});
    }
    list.push_back({{"ops", table.step.ops},
                    {"rows", table.step.rows},
                    {"columns", table.step.columns},
                    {"steps", table.count},
                    {"candidates", candidates}});
  }
  return list;
}

Json summary_json(const Arguments& arguments, const Compilation& compilation, size_t bytes,
                  double seconds) {
  const CompileReport& report = compilation.report;
  Json float_layers = Json::array();
  for (const FloatLayer& layer : report.float_layers)
    float_layers.push_back({{"name", layer.name}, {"reason", layer.reason}});
  return {{"output", arguments.output.string()},
          {"target", compilation.model.target()},
          {"quant", compilation.model.quant()},
          {"seconds", seconds},
          {"source_bytes", report.source_bytes},
          {"output_bytes", bytes},
          {"products", report.products},
          {"quantized_products", report.quantized_products},
          {"quantized_tables", report.quantized_tables},
          {"quantized_share", report.quantized_share},
          {"calibration_samples", report.calibration_samples},
          {"smoothed_products", report.smoothed_products},
          {"float_layers", float_layers},
          {"warnings", report.warnings},
          {"tuning", tuning_json(report.tuning)}};
}

}  // namespace

void compile_command(const Arguments& arguments, Console& console) {
  const auto start = std::chrono::steady_clock::now();
  check_output(arguments);
  const Compilation compilation = compile_source(arguments, console);
  const size_t bytes = compilation.model.save(arguments.output);
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  show_tuning(compilation.report.tuning, console);
  console.end_progress();
  if (arguments.json) return print_json(summary_json(arguments, compilation, bytes, seconds));
  if (!arguments.quiet) print_summary(arguments, compilation, bytes, seconds);
}

}  // namespace quench::cli
