// A step's program as the functor of a kernel. Each of these gives none if the program has more
// arrays or symbolic sizes than a kernel's parameters hold.
#pragma once

#include "cuda/addressing.h"

namespace quench::cuda {

// What follows the anchor, whose result is `sum`.
std::optional<Generated> generate_epilogue(const StepRequest& request);

// For the elementwise kernel, if the program needs no rows. With an anchor, its results are read
// from the workspace, as `sums`.
std::optional<Generated> generate_elementwise(const StepRequest& request, DType sums = DType::kF32);

// For the row kernel.
std::optional<Generated> generate_rows(const StepRequest& request);

// Whether it has a row op, or stores a value for each row.
bool needs_rows(const Program& program);

// A kernel's candidate as a step's. `call_of` takes a StepCall.
template <class Call, class CallOf>
StepCandidate as_step(Candidate<Call> candidate, const CallOf& call_of) {
  return {std::move(candidate.name),
          {std::move(candidate.source)},
          [prepare = std::move(candidate.prepare), call_of](const StepCall& call) {
            call.kernels[0].launch(call.stream, prepare(call_of(call)));
          }};
}

// The same, for the row kernel and the elementwise one.
StepCandidate as_step(RowsCandidate candidate, const Generated& generated);

}  // namespace quench::cuda
