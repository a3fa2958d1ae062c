#include "compile_json.h"

#include <nlohmann/json.hpp>

namespace quench::cli {
namespace {

Json spared_json(const std::vector<SparedLayer>& layers) {
  Json list = Json::array();
  for (const SparedLayer& layer : layers)
    list.push_back({{"name", layer.name}, {"reason", layer.reason}});
  return list;
}

Json layers_json(const std::vector<LayerInfo>& layers) {
  Json list = Json::array();
  for (const LayerInfo& layer : layers) {
    list.push_back({{"name", layer.name},
                    {"module", layer.module},
                    {"scheme", layer.scheme},
                    {"reason", layer.reason},
                    {"alone_snr_db", optional_json(layer.alone_snr_db)},
                    {"saved_microseconds", optional_json(layer.saved_microseconds)}});
  }
  return list;
}

Json figure_json(const Estimate& figure) {
  return {{"value", snr_json(figure.value)},
          {"low", snr_json(figure.low)},
          {"high", snr_json(figure.high)}};
}

Json search_json(const SearchReport& search) {
  Json trials = Json::array();
  for (const Trial& trial : search.trials) {
    trials.push_back({{"speedup", trial.speedup},
                      {"figure", figure_json(trial.figure)},
                      {"quantized_share", trial.quantized_share},
                      {"meets_budget", trial.meets_budget},
                      {"chosen", trial.is_chosen}});
  }
  return {{"measure", search.measure},
          {"budget", search.budget},
          {"held_out", search.held_out ? figure_json(*search.held_out) : Json()},
          {"speedup", search.speedup},
          {"float_ms", search.float_ms},
          {"why_float", search.why_float},
          {"calibration_samples", search.calibration_samples},
          {"search_samples", search.search_samples},
          {"held_out_samples", search.held_out_samples},
          {"turned_down", search.turned_down},
          {"seconds", search.seconds},
          {"ran_out_of_time", search.ran_out_of_time},
          {"trials", trials}};
}

Json tuning_json(const std::vector<TuningTable>& tables) {
  Json list = Json::array();
  for (const TuningTable& table : tables) {
    Json candidates = Json::array();
    for (const CandidateTime& candidate : table.candidates) {
      candidates.push_back({{"candidate", candidate.name},
                            {"us", optional_json(candidate.microseconds)},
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

}  // namespace

Json summary_json(const Arguments& arguments, const Compilation& compilation, size_t bytes,
                  double seconds) {
  const CompileReport& report = compilation.report;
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
          {"weighted_share", report.weighted_share},
          {"calibration_samples", report.calibration_samples},
          {"calibration_snr_db", optional_json(report.calibration_snr_db)},
          {"ranges", report.ranges},
          {"smoothed_products", report.smoothed_products},
          {"equalized_products", report.equalized_products},
          {"corrected_biases", report.corrected_biases},
          {"compensated_products", report.compensated_products},
          {"run_time_layers", spared_json(report.run_time_layers)},
          {"products_in_4_bits", report.products_in_4_bits},
          {"wide_layers", spared_json(report.wide_layers)},
          {"float_layers", spared_json(report.float_layers)},
          {"layers", layers_json(report.layers)},
          {"search", report.search ? search_json(*report.search) : Json()},
          {"warnings", report.warnings},
          {"tuning", tuning_json(report.tuning)}};
}

}  // namespace quench::cli
