// What the GPU benchmark times, and how.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "cuda/compiler.h"
#include "cuda/element.h"

namespace quench::cuda {

// A candidate with its operands. Layers differ in their weights.
struct Variant {
  std::string name;
  Source source;
  std::function<Launch(int layer, Direction direction)> prepare;
};

// The default first.
using Step = std::vector<Variant>;

class Harness {
 public:
  const Stream& stream() const { return stream_; }
  const Device& device() const { return stream_.device(); }

  // Compiles, all at once, the variants that have not been. Returns how many kernels there now are.
  size_t load(const std::vector<Step>& steps);
  void launch(const Variant& variant, int layer, Direction direction = Direction::kForwards) const;
  // Spills and the like.
  const std::string& warnings(const Variant& variant) const;

  // Roughly normal, with a mean of 0. The count is a multiple of 1024.
  Buffer random(Element element, int64_t count, double deviation);

  // For each of `launches`, the microseconds per layer of a graph that has it for all layers: the
  // median over rounds in which the graphs take turns.
  std::vector<double> time(const std::vector<std::function<void(int layer)>>& launches,
                           int layers) const;

 private:
  struct Loaded {
    Kernel kernel;
    std::string warnings;
  };

  Stream stream_ = Stream(Device());
  Device::Scope scope_ = Device::Scope(stream_.device());
  std::map<std::string, Loaded> loaded_;
  int64_t seed_ = 0;
};

}  // namespace quench::cuda
