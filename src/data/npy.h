#pragma once

#include "base/file.h"
#include "quench/tensor.h"

namespace quench::data {

// The array in an .npy file. It shares the file's memory unless its elements have to be realigned,
// reordered or have their bytes swapped.
Tensor parse_npy(const SharedBytes& file);

}  // namespace quench::data
