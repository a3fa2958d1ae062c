#include "api/model_state.h"
#include "plan/runner.h"

namespace quench {

struct Session::State {
  State(const Model& shared, int threads)
      : model(shared), runner(model.state().plan, model.state().choices, threads) {}

  Model model;
  Runner runner;
};

Session::Session(const Model& model, int threads)
    : state_(std::make_unique<State>(model, threads)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

int Session::threads() const { return state_->runner.threads(); }

std::span<const Tensor> Session::run(std::span<const Tensor> inputs) {
  return state_->runner.run(inputs);
}

Record Session::run(const Record& inputs) {
  const Graph& graph = state_->model.state().plan.graph;
  Record outputs;
  for (const Tensor& output : run(inputs_for(state_->model, inputs))) {
    outputs.push_back({graph.outputs[outputs.size()].name, output.clone()});
  }
  return outputs;
}

}  // namespace quench
