#include "api/model_state.h"
#include "base/fail.h"
#include "base/text.h"
#include "lower/target.h"
#include "plan/runner.h"
#include "tune/audit.h"

namespace quench {
namespace {

void check_reach(const Queue& queue, std::span<const Tensor> tensors, std::string_view role) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].size() == 0 || queue.can_reach(tensors[i].data())) continue;
    fail(ErrorCode::kInvalidInput, "{} {} is not in the GPU's memory\nuse run() for the host's",
         role, i);
  }
}

void copy_results(Queue& queue, const Graph& graph, std::span<const Tensor> results,
                  std::span<Tensor> outputs) {
  if (outputs.size() != results.size()) {
    fail(ErrorCode::kInvalidInput, "there is room for {} outputs, but the model has {}",
         outputs.size(), results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (outputs[i].dtype() != results[i].dtype() || outputs[i].shape() != results[i].shape()) {
      fail(ErrorCode::kInvalidInput, "output {} is {}{}, but the tensor for it is {}{}",
           quote(graph.outputs[i].name), name_of(results[i].dtype()), to_string(results[i].shape()),
           name_of(outputs[i].dtype()), to_string(outputs[i].shape()));
    }
    queue.copy(outputs[i].mutable_data(), results[i].data(), results[i].byte_size());
  }
}

}  // namespace

struct Session::State {
  State(const Model& shared, int threads)
      : model(shared), runner(model.state().plan, model.state().choices, threads) {
    if (runner.queue() == nullptr || !wants_all_candidates()) return;
    audit = std::make_unique<Audit>(*model.state().plan.accelerator);
    runner.set_hook([this](const StepRun& run) { audit->visit(run); });
  }

  Model model;
  Runner runner;
  std::unique_ptr<Audit> audit;
};

Session::Session(const Model& model, int threads)
    : state_(std::make_unique<State>(model, threads)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

int Session::threads() const { return state_->runner.threads(); }

std::span<const Tensor> Session::run(std::span<const Tensor> inputs) {
  const std::span<const Tensor> outputs = state_->runner.run(inputs);
  if (state_->audit) state_->audit->report();
  return outputs;
}

std::span<const Tensor> Session::run_on_device(std::span<const Tensor> inputs, void* stream,
                                               std::span<Tensor> outputs) {
  Queue* queue = state_->runner.queue();
  if (queue == nullptr)
    fail(ErrorCode::kInvalidArgument, "this model runs on the CPU\nload it for the device cuda");
  check_reach(*queue, inputs, "input");
  check_reach(*queue, outputs, "output");
  std::span<const Tensor> results;
  queue->run_in(stream, [&] {
    results = state_->runner.run_on_device(inputs);
    if (!outputs.empty()) copy_results(*queue, state_->model.state().plan.graph, results, outputs);
  });
  return results;
}

void Session::wait() {
  if (Queue* queue = state_->runner.queue()) queue->wait();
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
