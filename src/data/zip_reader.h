#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/array_stream.h"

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

  uint64_t size(size_t index) const;
  // Only for an archive that is a mapped file. The checksum is verified with the last byte. The
  // stream may outlive this.
  ByteStream stream(size_t index);

 private:
  struct State;
  std::shared_ptr<State> state_;
  std::vector<std::string> names_;
};

}  // namespace quench::data
