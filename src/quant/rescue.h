// Finds the layers whose quantization alone wrecks the model's outputs, and spares them.
#pragma once

#include "quant/probe.h"
#include "quant/recipe.h"

namespace quench {

// On the calibration's probes: fewer of them for a larger model.
OutputProbe make_probe(const Graph& graph, const Calibration& calibration, double macs,
                       const Backend& backend, const Workers& workers);

// Such a layer gets run-time scales, and stays float if those do not help. At least 95% of the
// multiply-adds with weights stay 8-bit at these sizes. Gives the SNR of the model as it is left.
double rescue_layers(const Graph& graph, const Calibration& calibration, const OutputProbe& probe,
                     const Bindings& sizes, Recipe& recipe);

}  // namespace quench
