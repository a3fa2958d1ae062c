#pragma once

#include "passes/pipeline.h"

namespace quench {

// Passes rewrite each body on its own, so branches with the same weights end up with a copy each.
// This gives equal constants the same memory again, which a file then stores once.
void share_constants(Pipeline& pipeline);

}  // namespace quench
