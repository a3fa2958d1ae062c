// NVIDIA's run-time compiler. It needs no GPU and no driver.
#pragma once

#include <span>
#include <string>

#include "cuda/kernel.h"

namespace quench::cuda {

// As 1000 * major + 10 * minor. Opens NVRTC on first use; the error says what to install.
int nvrtc_version();

// Safe to call from several threads. The error holds the compiler's log.
Cubin run_nvrtc(const Source& source, std::span<const std::string> flags);

}  // namespace quench::cuda
