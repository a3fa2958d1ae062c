// What the library reports, as dicts with the same keys as its structs have fields.
#pragma once

#include <nanobind/nanobind.h>

#include "quench/compile.h"
#include "quench/measure.h"

namespace quench::python {

namespace nb = nanobind;

nb::list to_python(const std::vector<TensorInfo>& tensors);
nb::list to_python(const std::vector<StepInfo>& steps);
nb::dict to_python(const CompileReport& report);
nb::dict to_python(const Timing& timing);
nb::dict to_python(const Evaluation& evaluation);

}  // namespace quench::python
