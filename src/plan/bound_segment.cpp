#include "plan/bound_segment.h"

#include "base/checked.h"
#include "base/memory.h"
#include "ir/bind.h"
#include "ir/evaluate.h"
#include "plan/arena.h"

namespace quench {

BoundSegment::BoundSegment(const Plan& plan, const Segment& segment, const Choices& choices,
                           Workspace& workspace) {
  for (const std::string& symbol : segment.symbols)
    key.push_back(sizes[symbol] = workspace.sizes.at(symbol));
  check_known(segment.checks, sizes);
  lay_out(plan.graph, segment, workspace.queue ? Queue::kAlignment : kAlignment);
  for (const ValueId value : segment.generated) {
    const Tensor tensor = evaluate_op(plan.graph.producer(value).op, {}, sizes)[0];
    generated.push_back(workspace.queue ? on_device(tensor, *workspace.queue) : tensor);
  }
  if (plan.accelerator) {
    const auto steps = std::span(plan.steps).first(segment.end_step).subspan(segment.first_step);
    kernels = bind_on_device(*plan.accelerator, steps, sizes, choices, workspace);
    return;
  }
  for (size_t i = segment.first_step; i < segment.end_step; ++i) {
    const Step& step = plan.steps[i];
    const int64_t rows = step.definition->program.space.rows.evaluate(sizes);
    kernels.push_back(bind(step, choices.find(step, rows, workspace.pool.threads()), workspace));
  }
}

void BoundSegment::lay_out(const Graph& graph, const Segment& segment, int64_t alignment) {
  std::vector<Lifetime> passing;
  for (const Buffer& buffer : segment.buffers) {
    const Type& type = graph.type(buffer.value);
    const int64_t bytes =
        static_cast<int64_t>(size_of(type.dtype)) *
        with_context([&] { return "node " + label_of(graph.producer(buffer.value).sources); },
                     [&] { return element_count(evaluate(type.shape, sizes)); });
    places.push_back({buffer.value, buffer.is_kept, kept_bytes});
    if (buffer.is_kept) {
      kept_bytes = checked_add(static_cast<int64_t>(kept_bytes), round_up(bytes, alignment));
    } else {
      passing.push_back({static_cast<size_t>(bytes), buffer.first, buffer.last});
    }
  }
  const ArenaLayout layout = lay_out_arena(passing, alignment);
  arena_bytes = layout.bytes;
  std::map<ValueId, Place> wholes;
  size_t next = 0;
  for (Place& place : places) {
    if (!place.is_kept) place.offset = layout.offsets[next++];
    if (graph.producer(place.value).as<Concat>() != nullptr) wholes[place.value] = place;
  }
  for (const Piece& piece : segment.pieces) {
    const Place& whole = wholes.at(piece.whole);
    const size_t offset = piece.offset.evaluate(sizes) * size_of(graph.type(piece.value).dtype);
    places.push_back({piece.value, whole.is_kept, whole.offset + offset});
  }
}

std::unique_ptr<BoundKernel> BoundSegment::bind(const Step& step, size_t candidate,
                                                Workspace& workspace) const {
  std::unique_ptr<BoundKernel> kernel = with_context(
      [&] { return "node " + label_of(step.sources); },
      [&] { return step.candidates[candidate].bind(sizes, workspace.pool.threads()); });
  workspace.reserve_scratch(kernel->scratch_bytes());
  return kernel;
}

}  // namespace quench
