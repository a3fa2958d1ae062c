#pragma once

#include "plan/plan.h"
#include "quench/model.h"
#include "runtime/model_file.h"

namespace quench {

struct Model::State {
  ModelFile file;
  Plan plan;
  // The file's, if they were made on this kind of machine.
  Choices choices;
  std::vector<std::string> notes;
};

Model make_model(ModelFile file, Plan plan);

StepInfo describe_step(const Step& step, size_t candidate, const Bindings& bindings);

}  // namespace quench
