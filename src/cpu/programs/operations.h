// Chooses the code for each of a program's instructions, and for their common sequences.
#pragma once

#include <functional>

#include "cpu/programs/vector_ops.h"

namespace quench::cpu {

// Gives one instruction's value, having perhaps taken in those that only it reads.
struct Operation {
  // The instruction. Without a function, the interpreter does what its action says, or copies.
  int result = 0;
  std::vector<int> arguments;
  std::function<void(const Call& call)> function = {};
  // A norm's epsilon, or the limit of a RowScale.
  float attribute = 0;
  // Dense rows may be passed as one long row.
  bool is_elementwise = false;
  // So many of the last arguments are one value for all elements.
  int scalars = 0;
};

// Only those that a store needs, in order. None if an instruction has no code for its type.
std::optional<std::vector<Operation>> select_operations(const Program& program, Isa isa);

}  // namespace quench::cpu
