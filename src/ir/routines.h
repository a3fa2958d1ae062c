// What a Host node can be: work that no composition of the other primitives does well.
#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "ir/graph.h"

namespace quench {

// Memory that a routine borrows for one run. Later runs that ask for no more allocate nothing.
class Scratch {
 public:
  // The elements are not initialized.
  template <class T>
  std::span<T> take(int64_t count) {
    return {reinterpret_cast<T*>(take_bytes(count, sizeof(T))), static_cast<size_t>(count)};
  }
  void release() { taken_ = 0; }

 private:
  std::byte* take_bytes(int64_t count, size_t width);

  std::vector<Tensor> blocks_;
  size_t taken_ = 0;
};

struct RoutineCall {
  std::span<const Tensor> operands;
  std::span<const int64_t> integers;
  std::span<const double> reals;
  // Of the type that `infer` gave. It is not initialized, and may be empty.
  Tensor& result;
  Scratch& scratch;
  ThreadPool& pool;
  // How often this node has run before.
  uint64_t earlier_runs = 0;
};

struct Routine {
  std::string_view name;
  // Fails on all that `run` cannot take, as the node may come from a damaged file. Sizes that
  // cannot be proven go to `checks`, through require().
  Type (*infer)(const Host& op, std::span<const Type> operands, std::vector<Check>& checks);
  // May fail, on the calling thread, for values that are wrong.
  void (*run)(const RoutineCall& call);
  // Its result depends on `earlier_runs`, so it is neither folded nor merged with its duplicates.
  bool is_random = false;
};

// Fails if there is none.
const Routine& routine_named(std::string_view name);

// One list per family.
std::vector<Routine> indexing_routines();
std::vector<Routine> layer_routines();

}  // namespace quench
