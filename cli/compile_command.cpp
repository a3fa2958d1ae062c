#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "compile_json.h"
#include "files.h"
#include "quench/error.h"

namespace quench::cli {
namespace {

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

// Layers that are spared for one reason share a line if they are many, or have no weights.
void print_spared(std::string_view heading, const std::vector<SparedLayer>& layers) {
  constexpr size_t kMostLines = 4;
  std::map<std::string, std::vector<const SparedLayer*>> by_reason;
  for (const SparedLayer& layer : layers) by_reason[layer.reason].push_back(&layer);
  for (const auto& [reason, alike] : by_reason) {
    if (alike.size() > 1 && !alike[0]->has_weights) {
      fmt::print("{:<12}{} and {} like it: {}\n", heading, alike[0]->name, alike.size() - 1,
                 reason);
    } else if (alike.size() > kMostLines) {
      std::string names;
      for (const SparedLayer* layer : alike) names += (names.empty() ? "" : ", ") + layer->name;
      fmt::print("{:<12}{}: {}\n", heading, names, reason);
    } else {
      for (const SparedLayer* layer : alike)
        fmt::print("{:<12}{}: {}\n", heading, layer->name, reason);
    }
  }
}

// As "3 minmax, 1 clipped", without those that count zero.
void print_counts(std::string_view heading,
                  const std::vector<std::pair<std::string, int>>& counts) {
  std::string text;
  for (const auto& [name, count] : counts) {
    if (count > 0) text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, name);
  }
  if (!text.empty()) fmt::print("{:<12}{}\n", heading, text);
}

void print_search(const SearchReport& search) {
  fmt::print("budget      {}\n", search.budget_text());
  fmt::print("searched    {} on {} in {:.0f} s\n", counted(std::ssize(search.trials), "model"),
             counted(search.search_samples, "sample"), search.seconds);
  if (search.held_out) {
    fmt::print("held out    {} on {}, with its 95% interval{}\n",
               search.figure_text(*search.held_out), counted(search.held_out_samples, "other"),
               search.turned_down > 0
                   ? "; they turned down " + counted(search.turned_down, "faster model")
                   : "");
  }
  if (!search.why_float.empty()) return fmt::print("quantized   nothing: {}\n", search.why_float);
  fmt::print("speed       {:.2f}x float, which takes {:.4g} ms\n", search.speedup, search.float_ms);
}

void print_schemes(const std::vector<LayerInfo>& layers) {
  std::map<std::string, int> counts;
  for (const LayerInfo& layer : layers) counts[layer.scheme] += layer.is_eligible ? 1 : 0;
  print_counts("schemes", {counts.begin(), counts.end()});
}

void print_calibration(const CompileReport& report) {
  if (report.calibration_samples == 0) return;
  fmt::print("calibrated  on {}{}\n", counted(report.calibration_samples, "sample"),
             report.calibration_snr_db
                 ? fmt::format("; the output's SNR on a few of them is {:.1f} dB",
                               *report.calibration_snr_db)
                 : "");
  print_counts("ranges", {report.ranges.begin(), report.ranges.end()});
  print_counts("repairs", {{"smoothed", report.smoothed_products},
                           {"equalized", report.equalized_products},
                           {"bias-corrected", report.corrected_biases},
                           {"rounded by GPTQ", report.compensated_products}});
}

void print_summary(const Arguments& arguments, const Compilation& compilation, size_t bytes,
                   double seconds) {
  const CompileReport& report = compilation.report;
  const bool is_quantized = compilation.model.quant() != "none";
  fmt::print("wrote       {} in {:.1f} s: {} for {}\n", arguments.output.string(), seconds,
             is_quantized                    ? compilation.model.quant()
             : report.quantized_products > 0 ? "quantized as it came"
                                             : "float",
             compilation.model.target());
  fmt::print("size        {} -> {}\n", size_text(report.source_bytes), size_text(bytes));
  if (!arguments.report.empty()) fmt::print("report      {}\n", arguments.report.string());
  if (report.search) print_search(*report.search);
  if (report.search && !is_quantized) return;
  if (!is_quantized && report.quantized_products == 0)
    return fmt::print("quantized   nothing; --quant int8 makes most models smaller and faster\n");
  fmt::print(
      "quantized   {} of {} with weights ({:.1f}% of their multiply-adds, {:.1f}% of all){}\n",
      report.quantized_products, counted(report.products, "product"), 100 * report.weighted_share,
      100 * report.quantized_share,
      report.quantized_tables > 0 ? ", " + counted(report.quantized_tables, "embedding table")
                                  : "");
  if (report.search || !arguments.compile.recipe.empty() || report.products_in_4_bits > 0)
    print_schemes(report.layers);
  print_calibration(report);
  print_spared("8 bits", report.wide_layers);
  print_spared("run-time", report.run_time_layers);
  print_spared("left float", report.float_layers);
}

}  // namespace

void compile_command(const Arguments& arguments, Console& console) {
  const auto start = std::chrono::steady_clock::now();
  if (!arguments.input.empty() && arguments.report.empty())
    throw Error(ErrorCode::kInvalidArgument,
                "--input is for --report here; to calibrate, use --calib");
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
