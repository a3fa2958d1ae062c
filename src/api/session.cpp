#include <cmath>
#include <cstring>

#include "api/model_state.h"
#include "api/trace_state.h"
#include "base/fail.h"
#include "base/text.h"
#include "cuda/libraries/nvtx.h"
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

void check_room(size_t room, const Graph& graph) {
  if (room == graph.outputs.size()) return;
  fail(ErrorCode::kInvalidInput, "there is room for {} outputs, but the model has {}", room,
       graph.outputs.size());
}

void check_fit(const GraphOutput& output, const Tensor& result, const Tensor& room) {
  if (room.dtype() == result.dtype() && room.shape() == result.shape()) return;
  fail(ErrorCode::kInvalidInput, "output {} is {}{}, but the tensor for it is {}{}",
       quote(output.name), name_of(result.dtype()), to_string(result.shape()),
       name_of(room.dtype()), to_string(room.shape()));
}

void make_room(const Graph& graph, std::span<const Tensor> results,
               std::span<std::optional<Tensor>> rooms) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (!rooms[i]) rooms[i].emplace(results[i].dtype(), results[i].shape());
    check_fit(graph.outputs[i], results[i], *rooms[i]);
  }
}

void copy_results(Queue& queue, const Graph& graph, std::span<const Tensor> results,
                  std::span<Tensor> outputs) {
  check_room(outputs.size(), graph);
  for (size_t i = 0; i < results.size(); ++i) {
    check_fit(graph.outputs[i], results[i], outputs[i]);
    queue.copy(outputs[i].mutable_data(), results[i].data(), results[i].byte_size());
  }
}

}  // namespace

struct Session::State {
  State(const Model& shared, int threads)
      : model(shared),
        runner(model.state().plan, model.state().choices, threads, cuda::nvtx_marker()) {
    if (runner.queue() == nullptr || !wants_all_candidates()) return;
    audit = std::make_unique<Audit>(*model.state().plan.accelerator);
    runner.set_hook([this](const StepRun& run) { audit->visit(run); });
  }

  std::span<const Tensor> run(std::span<const Tensor> inputs,
                              std::span<std::optional<Tensor>> rooms) {
    std::span<const Tensor> outputs;
    traced(inputs, [&] { outputs = runner.run(inputs, rooms); });
    if (audit) audit->report();
    return outputs;
  }

  template <class Run>
  void traced(std::span<const Tensor> inputs, const Run& run) {
    if (trace == nullptr) return run();
    trace->state().add(model, runner, inputs, record(runner, DeviceTiming::kOnce, run));
  }

  Model model;
  Runner runner;
  const Trace* trace = nullptr;
  std::unique_ptr<Audit> audit;
};

Session::Session(const Model& model, int threads) {
  check_threads(threads);
  state_ = std::make_unique<State>(model, threads);
}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

int Session::threads() const { return state_->runner.threads(); }

void Session::set_deadline(std::optional<double> seconds) {
  state_->runner.watchdog().set_deadline(seconds.value_or(INFINITY));
}

void Session::cancel() { state_->runner.watchdog().cancel(); }

void Session::poll_with(std::function<void()> poll) {
  state_->runner.watchdog().poll_with(std::move(poll));
}

void Session::record_in(const Trace* trace) { state_->trace = trace; }

std::span<const Tensor> Session::run(std::span<const Tensor> inputs) {
  return state_->run(inputs, {});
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
    state_->traced(inputs, [&] { results = state_->runner.run_on_device(inputs); });
    if (!outputs.empty()) copy_results(*queue, state_->model.state().plan.graph, results, outputs);
  });
  return results;
}

void Session::wait() {
  if (Queue* queue = state_->runner.queue()) queue->wait();
}

void Session::run(std::span<const Tensor> inputs, std::span<std::optional<Tensor>> outputs) {
  const Graph& graph = state_->model.state().plan.graph;
  check_room(outputs.size(), graph);
  const std::span<const Tensor> expected = state_->runner.expected_outputs(inputs);
  make_room(graph, expected, outputs);
  const std::span<const Tensor> results = state_->run(inputs, outputs.first(expected.size()));
  if (expected.empty()) make_room(graph, results, outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].size() > 0 && results[i].data() != outputs[i]->data())
      std::memmove(outputs[i]->mutable_data(), results[i].data(), results[i].byte_size());
  }
}

Record Session::run(const Record& inputs) {
  const Graph& graph = state_->model.state().plan.graph;
  std::vector<std::optional<Tensor>> results(graph.outputs.size());
  run(state_->model.converted_inputs(inputs), results);
  Record outputs;
  for (const GraphOutput& output : graph.outputs)
    outputs.push_back({output.name, std::move(*results[outputs.size()])});
  return outputs;
}

}  // namespace quench
