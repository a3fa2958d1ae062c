#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace quench {

// The types of an op's results. Fails if the operands or attributes are wrong; what depends on
// symbols and cannot be proven is appended to `checks`.
std::vector<Type> infer(const Op& op, std::span<const Type> operands, std::vector<Check>& checks);

// Nothing if `check` is provably true, a failure if provably false; otherwise it is appended.
void require(Check check, std::vector<Check>& checks);

// How many windows fit into `size` elements.
Dim window_count(const Dim& size, const Window& window);

// Whether the window is just the whole axis. Only such a window may be empty.
bool is_one_window(const Dim& size, const Window& window);

}  // namespace quench
