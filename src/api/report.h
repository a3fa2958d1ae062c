// Fills in a CompileReport.
#pragma once

#include "api/job.h"
#include "quant/quantization.h"
#include "tune/tuner.h"

namespace quench {

void report_layers(std::span<const Layer> layers, const Bindings& sizes, CompileReport& report);

Remark remark_on(const Layer& layer);
void remark_on_refusals(const RewriteLog& verdicts, std::vector<Remark>& remarks);

// Each layer, and what calibration led to, if there was one.
void report_quantization(const Quantization& quantization, const Calibration* calibration,
                         Job& job);

void report_tuning(const TuningResult& tuning, CompileReport& report);

// Warns of steps that have no kernel but the reference evaluator.
// What --ragged cannot skip.
void report_padding(const Graph& graph, Job& job);

void report_slow_steps(const Plan& plan, CompileReport& report);

}  // namespace quench
