#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "base/file.h"

namespace quench::data {

// Writes a zip64 archive of stored entries, each starting on a 64-byte boundary so that it can be
// used in place. libzip can neither align entries nor write to a stream that does not seek.
class ZipWriter {
 public:
  explicit ZipWriter(const std::filesystem::path& path) : file_(path) {}

  // The entry's content is the pieces, one after another.
  void add(std::string_view name, std::initializer_list<std::span<const std::byte>> pieces);

  // Nothing appears at the path before this.
  void commit();

 private:
  AtomicFile file_;
  uint64_t position_ = 0;
  uint64_t entries_ = 0;
  std::string directory_;
};

}  // namespace quench::data
