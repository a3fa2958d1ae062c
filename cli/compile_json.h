#pragma once

#include "arguments.h"
#include "console.h"

namespace quench::cli {

// What `compile --json` prints, for a file of so many bytes.
Json summary_json(const Arguments& arguments, const Compilation& compilation, size_t bytes,
                  double seconds);

}  // namespace quench::cli
