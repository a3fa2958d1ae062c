// What the library reports, as dicts with the same keys as its structs have fields.
#pragma once

#include <nanobind/nanobind.h>

#include "quench/explain.h"
#include "quench/profile.h"

namespace quench::python {

namespace nb = nanobind;

nb::list to_python(const std::vector<TensorInfo>& tensors);
nb::list to_python(const std::vector<StepInfo>& steps);
nb::dict to_python(const CompileReport& report);
nb::list to_python(const std::vector<Explanation>& explanations);
nb::list to_python(std::span<const Record> records);
nb::dict to_python(const Profile& profile);
nb::dict to_python(const Timing& timing);
nb::dict to_python(const Evaluation& evaluation);

}  // namespace quench::python
