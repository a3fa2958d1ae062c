#pragma once

#include <cstdlib>
#include <filesystem>

namespace quench {

// $XDG_CACHE_HOME/quench/`name`, or the same under ~/.cache; empty if there is no home.
inline std::filesystem::path cache_folder(const char* name) {
  using Path = std::filesystem::path;
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return Path(cache) / "quench" / name;
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? Path(home) / ".cache/quench" / name : Path();
}

}  // namespace quench
