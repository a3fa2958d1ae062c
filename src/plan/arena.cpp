#include "plan/arena.h"

#include <algorithm>

#include "base/checked.h"

namespace quench {

ArenaLayout lay_out_arena(std::span<const Lifetime> buffers, size_t alignment) {
  struct Occupied {
    size_t begin;
    size_t end;
    size_t last;
  };
  ArenaLayout layout;
  // In order of address.
  std::vector<Occupied> live;
  for (const Lifetime& buffer : buffers) {
    std::erase_if(live, [&](const Occupied& other) { return other.last < buffer.first; });
    const int64_t bytes =
        round_up(static_cast<int64_t>(buffer.bytes), static_cast<int64_t>(alignment));
    size_t begin = 0;
    auto next = live.begin();
    for (; next != live.end() && begin + bytes > next->begin; ++next) begin = next->end;
    const size_t end = checked_add(static_cast<int64_t>(begin), bytes);
    live.insert(next, {begin, end, buffer.last});
    layout.offsets.push_back(begin);
    layout.bytes = std::max(layout.bytes, end);
  }
  return layout;
}

}  // namespace quench
