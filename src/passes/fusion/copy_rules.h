// A Reshape that strides cannot express costs a copy. These let that step do other work as well.
#pragma once

#include "passes/rules.h"

namespace quench {

// reshape(views(f(input)))  ->  reshape(f(views(input))), for elementwise f
Rewrite compute_input_in_copy(const Match& m);

// f(reshape(x), constants)  ->  reshape(f(x, constants))
Rewrite compute_before_reshape(const Match& m);

}  // namespace quench
