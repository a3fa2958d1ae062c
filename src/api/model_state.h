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
  // Those that it was tuned at, where the caller gave them.
  Bindings example_sizes = {};
  // The files that it was compiled or loaded from.
  std::vector<std::filesystem::path> sources = {};
};

// The one to lower.
Graph graph_to_run(const ModelFile& file, const Backend& backend);

Model make_model(ModelFile file, Plan plan, Bindings example_sizes = {},
                 std::vector<std::filesystem::path> sources = {});

std::vector<TensorInfo> describe_inputs(const Graph& graph);

// 0 is allowed, and means all that are available.
void check_threads(int threads);

// A value for an input that became a constant would go unused.
void refuse_frozen_inputs(const Model& model, const Record& record);
// In the order and types of the model's inputs.
std::vector<Tensor> inputs_for(const Model& model, const Record& record);

// As ranked_candidates(). None for a step that these sizes do not fit, as in a branch that they
// would not take.
std::optional<DeviceCandidates> planned_candidates(const Model::State& state, const Step& step,
                                                   const Bindings& sizes);
// With the kernel that a run would use.
StepInfo describe_chosen(const Model::State& state, const Step& step, const Bindings& sizes,
                         int threads);
// The one that its plan was lowered for.
std::unique_ptr<Backend> backend_of(const Model& model);

StepInfo describe_step(const Step& step, std::string kernel, const Bindings& bindings);

// Sizes that depend on the data are found by a run, and are 0 where that does not get to.
Bindings sizes_for(const Model& model, std::span<const Tensor> inputs, int threads);

}  // namespace quench
