#pragma once

#include "plan/marker.h"

namespace quench::cuda {

// Null unless the process runs under a tool that collects NVTX ranges, and the library is there.
const Marker* nvtx_marker();

// The file. The error says what to install.
std::string find_nvtx();

}  // namespace quench::cuda
