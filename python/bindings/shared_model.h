// A model that any Python thread may run, also after a fork.
#pragma once

#include <nanobind/nanobind.h>

#include "quench/profile.h"

namespace quench::python {

namespace nb = nanobind;

// While it has one, every model's runs are added to it. The GIL guards it.
std::optional<Trace>& open_trace();

// Its methods are called with the GIL, which guards the idle sessions.
class SharedModel {
 public:
  SharedModel(Model model, int threads);
  SharedModel(const SharedModel&) = delete;
  SharedModel& operator=(const SharedModel&) = delete;
  ~SharedModel();

  const Model& model() const { return model_; }
  int threads() const { return threads_; }

  // Takes an array for each input, or None for one that can be made up. `out` is None, or has an
  // array or None for each output. The outputs that have none are new numpy arrays, or else DLPack
  // capsules.
  nb::list run(const nb::list& inputs, nb::handle out, bool as_capsules);

  // For arrays on the GPU. `out` is called with a capsule for each result, still in the session's
  // memory, and must have put its copies into `stream` when it returns.
  nb::object run_on_gpu(const nb::list& inputs, uintptr_t stream, const nb::callable& out);
  // For all such runs so far.
  void wait();

  // For each run from now on.
  std::optional<double> deadline() const { return deadline_; }
  void set_deadline(std::optional<double> seconds);
  // Ends the runs that are in progress.
  void cancel() { ++cancellations_; }

 private:
  class Lease;

  void forget_sessions_of_parent();
  std::vector<Tensor> borrow_inputs(const nb::list& inputs, int gpu) const;

  Model model_;
  int threads_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  // A session that wrote to a stream serves only that one, whose copies may still be waiting.
  std::map<uintptr_t, std::vector<std::unique_ptr<Session>>> idle_;
  int forks_;
  std::optional<double> deadline_;
  int64_t cancellations_ = 0;
};

}  // namespace quench::python
