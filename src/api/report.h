// Fills in a CompileReport.
#pragma once

#include "quant/recipe.h"
#include "quench/compile.h"
#include "tune/tuner.h"

namespace quench {

void report_layers(std::span<const Layer> layers, const Bindings& sizes, CompileReport& report);

// What calibration led to.
void report_repairs(const Recipe& recipe, CompileReport& report);

void report_tuning(const TuningResult& tuning, CompileReport& report);

// Warns of steps that have no kernel but the reference evaluator.
void report_slow_steps(const Plan& plan, CompileReport& report);

}  // namespace quench
