#pragma once

#include "data/array_stream.h"
#include "quench/data.h"

namespace quench::data {

// The arrays in an .npz file, in its order. A lone array that was saved without a name has none.
Record parse_npz(const SharedBytes& file);
std::vector<ArrayStream> stream_npz(const SharedBytes& mapped);

}  // namespace quench::data
