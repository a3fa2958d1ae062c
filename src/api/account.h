#pragma once

#include "api/job.h"

namespace quench {

// The page that the job's options ask for. It compiles the source again, in float, to compare with.
void write_report_of_job(const OnnxSource& onnx, const Model& model, const Job& job);

}  // namespace quench
