// Looking at the values inside a graph while it runs on data.
#pragma once

#include <functional>

#include "data/batches.h"
#include "plan/runner.h"

namespace quench {

struct WatchOptions {
  int threads = 0;
  // The input that is 0 at padded positions, if there is one.
  std::string mask = {};
  // Told the share that is done.
  std::function<void(double done)> progress = {};
};

// Runs a graph as far as these values need it.
class Watcher {
 public:
  Watcher(Graph graph, std::span<const ValueId> values, const Backend& backend, int threads);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;

  // Valid until the next run.
  std::span<const Tensor> run(std::span<const Tensor> inputs) { return runner_.run(inputs); }

 private:
  Plan plan_;
  Choices untuned_;
  Runner runner_;
};

// The input of that name; none for the empty name.
const Tensor* mask_in(const data::Batch& batch, const Graph& graph, const std::string& name);

// The numbers of those rows along the last axis that are no padding, and belong to no sample that
// only fills the batch.
std::vector<int64_t> real_rows(const Tensor& tensor, const data::Batch& batch, const Tensor* mask);

}  // namespace quench
