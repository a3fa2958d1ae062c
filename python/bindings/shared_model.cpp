#include "shared_model.h"

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <list>

#include "arrays.h"
#include "quench/error.h"

namespace quench::python {
namespace {

// No stream has this address.
constexpr uintptr_t kHost = UINTPTR_MAX;

// How many forks lie between this process and the one that loaded the module.
int forks_so_far() {
  static int forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

std::string place_named(int gpu) { return gpu < 0 ? "cpu" : fmt::format("cuda:{}", gpu); }

}  // namespace

std::optional<Trace>& open_trace() {
  static std::optional<Trace> trace;
  return trace;
}

// A session for one call.
class SharedModel::Lease {
 public:
  Lease(SharedModel& owner, uintptr_t stream) : owner_(owner), stream_(stream) {
    owner.forget_sessions_of_parent();
    std::vector<std::unique_ptr<Session>>& idle = owner.idle_[stream];
    if (idle.empty()) idle.push_back(std::make_unique<Session>(owner.model_, owner.threads_));
    session_ = std::move(idle.back());
    idle.pop_back();
    session_->record_in(trace_ ? &*trace_ : nullptr);
    session_->set_deadline(owner.deadline_);
    session_->poll_with([&owner, cancellations = owner.cancellations_] {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (owner.cancellations_ != cancellations)
        throw Error(ErrorCode::kCancelled, "the run was cancelled");
    });
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { owner_.idle_[stream_].push_back(std::move(session_)); }

  Session* operator->() const { return session_.get(); }

 private:
  SharedModel& owner_;
  uintptr_t stream_;
  std::unique_ptr<Session> session_;
  std::optional<Trace> trace_ = open_trace();
};

SharedModel::SharedModel(Model model, int threads)
    : model_(std::move(model)),
      threads_(threads),
      inputs_(model_.inputs()),
      outputs_(model_.outputs()),
      forks_(forks_so_far()) {}

SharedModel::~SharedModel() { forget_sessions_of_parent(); }

void SharedModel::set_deadline(std::optional<double> seconds) {
  if (seconds && !(*seconds > 0))
    throw Error(ErrorCode::kInvalidArgument, "a deadline is a positive number of seconds, or None");
  deadline_ = seconds;
}

// Their threads did not come along, so they can be neither run nor destroyed.
void SharedModel::forget_sessions_of_parent() {
  if (std::exchange(forks_, forks_so_far()) == forks_so_far()) return;
  for (auto& [stream, sessions] : idle_) {
    for (std::unique_ptr<Session>& session : sessions) std::ignore = session.release();
  }
  idle_.clear();
}

std::vector<Tensor> SharedModel::borrow_inputs(const nb::list& inputs, int gpu) const {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs_.size());
  const auto is_past = [](const TensorInfo& input) { return input.name.starts_with("past"); };
  for (size_t i = 0; i < inputs_.size(); ++i) {
    // What a call to a decoder leaves out is made for it.
    if (inputs[i].is_none() && std::ranges::any_of(inputs_, is_past)) continue;
    const TensorInfo& input = inputs_[i];
    Borrowed borrowed = borrow(inputs[i], "input", input.name);
    if (borrowed.gpu != gpu) {
      throw Error(ErrorCode::kInvalidInput,
                  fmt::format("input \"{}\" is on {}, but is needed on {}", input.name,
                              place_named(borrowed.gpu), place_named(gpu)));
    }
    tensors.push_back(std::move(borrowed.tensor));
  }
  return tensors;
}

nb::list SharedModel::run(const nb::list& inputs, nb::handle out, bool as_capsules) {
  std::vector<Tensor> tensors = borrow_inputs(inputs, -1);
  if (!std::ranges::equal(tensors, inputs_, {}, &Tensor::dtype, &TensorInfo::dtype)) {
    Record record;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs[i].is_none()) record.push_back({inputs_[i].name, tensors[record.size()]});
    }
    tensors = model_.converted_inputs(record);
  }
  std::vector<std::optional<Tensor>> outputs(outputs_.size());
  for (size_t i = 0; !out.is_none() && i < outputs.size(); ++i) {
    if (out[i].is_none()) continue;
    const Borrowed borrowed = borrow_for_writing(out[i], outputs_[i].name);
    if (borrowed.gpu >= 0)
      throw Error(ErrorCode::kInvalidInput,
                  fmt::format("the array for output \"{}\" is on the GPU, but the inputs are not",
                              outputs_[i].name));
    outputs[i] = borrowed.tensor;
  }
  {
    const Lease session(*this, kHost);
    const nb::gil_scoped_release unlocked;
    session->run(tensors, outputs);
  }
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_given = !out.is_none() && !out[i].is_none();
    results.append(is_given      ? nb::none()
                   : as_capsules ? to_capsule(outputs[i].value())
                                 : to_numpy(outputs[i].value()));
  }
  return results;
}

nb::object SharedModel::run_on_gpu(const nb::list& inputs, uintptr_t stream,
                                   const nb::callable& out) {
  const std::string device = model_.device();
  const int gpu = device == "cpu" ? -1 : std::stoi(device.substr(device.find(':') + 1));
  const std::vector<Tensor> tensors = borrow_inputs(inputs, gpu);
  const Lease session(*this, stream);
  std::span<const Tensor> results;
  {
    const nb::gil_scoped_release unlocked;
    results = session->run_on_device(
        tensors, reinterpret_cast<void*>(stream));  // NOLINT(performance-no-int-to-ptr)
  }
  nb::list capsules;
  for (const Tensor& result : results) capsules.append(to_capsule(result, gpu));
  return out(capsules);
}

void SharedModel::wait() {
  forget_sessions_of_parent();
  for (auto& [stream, sessions] : idle_) {
    std::list<Lease> leases;
    while (!sessions.empty()) leases.emplace_back(*this, stream);
    const nb::gil_scoped_release unlocked;
    for (const Lease& session : leases) session->wait();
  }
}

}  // namespace quench::python
