#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace quench::data {

// A zip archive in memory, with stored or deflated entries. For one thread at a time.
class ZipReader {
 public:
  explicit ZipReader(SharedBytes archive);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader();

  // In the archive's order.
  const std::vector<std::string>& names() const { return names_; }

  // The entry's content, with its checksum verified. A stored one shares the archive's memory.
  SharedBytes read(size_t index);

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::vector<std::string> names_;
};

}  // namespace quench::data
