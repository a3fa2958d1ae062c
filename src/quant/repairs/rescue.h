// Finds the layers whose quantization alone wrecks the model's outputs, and spares them.
#pragma once

#include "quant/quantization.h"
#include "quant/repairs/probe.h"

namespace quench {

inline constexpr size_t kFewestProbes = 4;

// How many samples to try a model on, if each takes `macs` multiply-adds.
size_t probes_for(double macs);

// Such a layer gets run-time scales, and stays float if those do not help. At least 95% of the
// multiply-adds with weights stay 8-bit at these sizes. Gives the SNR of the model as it is left.
double rescue_layers(const Graph& graph, const Calibration& calibration, const OutputProbe& probe,
                     const Bindings& sizes, Quantization& quantization);

}  // namespace quench
