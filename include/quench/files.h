#pragma once

#include <filesystem>

namespace quench {

// Fails now for the reasons that would make writing `path` fail later: call it before long work.
void check_writable(const std::filesystem::path& path);

}  // namespace quench
