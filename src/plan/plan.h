// A fused graph as a list of steps. A plan is immutable, and holds no memory for a run.
#pragma once

#include "plan/backend.h"

namespace quench {

struct Step {
  // The index of its Fused node.
  size_t node = 0;
  std::vector<Source> sources;
  std::shared_ptr<const StepDefinition> definition;
  std::vector<Candidate> candidates;
  // Equal for steps that differ only in their inputs' values.
  uint64_t hash = 0;
  // Its place among its plan's steps.
  size_t number = 0;
  // Those that its kernel depends on.
  std::vector<std::string> symbols = {};
  // It copies its one input whole, which is needless where the output lies there already.
  bool only_copies = false;
  // The number of an earlier step in its segment whose kernel serves it too.
  std::optional<size_t> twin = {};
  // See Launch.
  std::span<const std::byte> next_weights = {};
};

// The memory of a step's result, or of a Concat.
struct Buffer {
  ValueId value = 0;
  // The steps from and through which it is in use.
  size_t first = 0;
  size_t last = 0;
  // It is needed after its segment's steps.
  bool is_kept = false;
  // The index of the segment's first buffer of its type.
  size_t first_alike = 0;
};

// A step's result that lies inside a Concat, `offset` elements from its start.
struct Piece {
  ValueId value = 0;
  ValueId whole = 0;
  Dim offset;
};

struct Plan;

// The steps between two barriers. All their sizes are known before the first of them runs.
struct Segment {
  size_t first_step = 0;
  size_t end_step = 0;
  // Those that its steps and checks use.
  std::vector<std::string> symbols;
  // Those whose last symbol the barrier ahead of it defines.
  std::vector<Check> checks;
  // In order of their first step.
  std::vector<Buffer> buffers;
  std::vector<Piece> pieces;
  // The Iota and FromDims values that it reads.
  std::vector<ValueId> generated;
  // The index of the node that ends it; none for the last segment.
  std::optional<size_t> barrier;
  // For each of that node's bodies.
  std::vector<Plan> bodies;
};

struct Plan {
  Graph graph;
  std::vector<Step> steps;
  // At least one.
  std::vector<Segment> segments;
  std::string machine;
  // None for the CPU. The plans of bodies share it.
  std::shared_ptr<Accelerator> accelerator = {};
};

Plan make_plan(Graph fused, const Backend& backend);

// In order, with the steps of bodies in the place of their If or Loop.
std::vector<const Step*> all_steps(const Plan& plan);

}  // namespace quench
