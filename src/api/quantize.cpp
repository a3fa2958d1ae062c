#include "api/quantize.h"

#include "api/report.h"
#include "api/stage.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/symbols.h"
#include "quant/int8.h"
#include "runtime/sample_inputs.h"

namespace quench {
namespace {

// For weighing layers against each other, which is worth doing even if the model refuses these
// sizes.
Bindings typical_sizes(const Graph& graph) {
  Graph unchecked = graph;
  unchecked.checks.clear();
  Bindings sizes = sample_sizes(unchecked);
  assume_run_time_sizes(graph, 64, sizes);
  return sizes;
}

void add_nested_layers(const Graph& graph, std::vector<Layer>& layers) {
  for (const Node& node : graph.nodes) {
    for (const Graph* body : bodies_of(node.op)) {
      for (Layer& layer : find_layers(*body, {})) {
        layer.float_reason = "it is inside a branch or a loop";
        layers.push_back(std::move(layer));
      }
      add_nested_layers(*body, layers);
    }
  }
}

}  // namespace

void check_quant_options(const CompileOptions& options) {
  if (options.quant != "none" && options.quant != "int8") {
    fail(ErrorCode::kInvalidArgument, "there is no scheme {}; there are none and int8",
         quote(options.quant));
  }
  if (options.quant == "none" && (options.calib || !options.keep_float.empty())) {
    fail(ErrorCode::kInvalidArgument, "{} has no effect on a float model; add --quant int8",
         options.calib ? "--calib" : "--keep-float");
  }
}

void quantize(Pipeline& pipeline, const Target& target, const Backend& backend,
              const CompileOptions& options, CompileReport& report) {
  const Graph& graph = pipeline.graph();
  std::vector<Layer> layers = find_layers(graph, options.keep_float);
  const Bindings sizes = typical_sizes(graph);
  if (target.chain_bounded) bound_for_chains(graph, sizes, layers);
  std::vector<Layer> all_layers = layers;
  add_nested_layers(graph, all_layers);
  report_layers(all_layers, sizes, report);
  Smoothing smoothing;
  if (options.calib) {
    const Calibration calibration = with_context(
        [] { return "the calibration data"; },
        [&] {
          return calibrate(graph, quantized_activations(graph, layers), *options.calib, backend,
                           {options.threads, begin_stage(options, "calibrating")});
        });
    begin_stage(options, "smoothing");
    smoothing = smooth_layers(graph, layers, calibration, options.threads);
    report.calibration_samples = calibration.samples;
    report.smoothed_products = static_cast<int>(smoothing.size());
  }
  begin_stage(options, "quantizing");
  pipeline.run("quantize", [&](const Graph& frozen) {
    return &frozen == &graph ? quantize_int8(frozen, layers, smoothing) : frozen;
  });
}

}  // namespace quench
