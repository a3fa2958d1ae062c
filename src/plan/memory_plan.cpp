#include "plan/memory_plan.h"

#include <map>

#include "base/checked.h"
#include "base/dtype.h"
#include "plan/accelerator.h"
#include "plan/arena.h"

namespace quench {

MemoryPlan plan_memory(const Plan& plan, const Segment& segment, const Bindings& sizes) {
  const Graph& graph = plan.graph;
  const int64_t alignment = plan.accelerator ? Queue::kAlignment : kAlignment;
  MemoryPlan memory;
  std::vector<Lifetime> passing;
  const auto bytes_of = [&](ValueId value) {
    const Type& type = graph.type(value);
    return static_cast<int64_t>(size_of(type.dtype)) *
           with_context([&] { return "node " + label_of(graph.producer(value).sources); },
                        [&] { return element_count(evaluate(type.shape, sizes)); });
  };
  std::vector<int64_t> known;
  for (const Buffer& buffer : segment.buffers) {
    const int64_t bytes = known.emplace_back(
        buffer.first_alike < known.size() ? known[buffer.first_alike] : bytes_of(buffer.value));
    memory.places.push_back({buffer.value, buffer.is_kept, memory.kept_bytes});
    if (buffer.is_kept) {
      memory.kept_bytes =
          checked_add(static_cast<int64_t>(memory.kept_bytes), round_up(bytes, alignment));
    } else {
      passing.push_back({static_cast<size_t>(bytes), buffer.first, buffer.last});
    }
  }
  const ArenaLayout layout = lay_out_arena(passing, alignment);
  memory.arena_bytes = layout.bytes;
  std::map<ValueId, MemoryPlan::Place> wholes;
  size_t next = 0;
  for (MemoryPlan::Place& place : memory.places) {
    if (!place.is_kept) place.offset = layout.offsets[next++];
    if (graph.producer(place.value).as<Concat>() != nullptr) wholes[place.value] = place;
  }
  for (const Piece& piece : segment.pieces) {
    const MemoryPlan::Place& whole = wholes.at(piece.whole);
    const size_t offset = piece.offset.evaluate(sizes) * size_of(graph.type(piece.value).dtype);
    memory.places.push_back({piece.value, whole.is_kept, whole.offset + offset});
  }
  return memory;
}

}  // namespace quench
