// One entry of the disk's cache of cubins: the checksum of the rest, the compiler's log, a zero
// byte and the image.
#pragma once

#include <filesystem>
#include <optional>

#include "cuda/kernel.h"

namespace quench::cuda {

// None if it is missing or damaged. The name of its function is not stored.
std::optional<Cubin> read_cached(const std::filesystem::path& path);

// Does nothing where it cannot write, as in a read-only home.
void write_cached(const std::filesystem::path& path, const Cubin& cubin);

}  // namespace quench::cuda
