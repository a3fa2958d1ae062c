// Arrays that are read a few rows at a time, so that a file may be larger than memory.
#pragma once

#include <functional>
#include <optional>

#include "base/file.h"
#include "quench/data.h"

namespace quench::data {

struct ArrayStream {
  std::string name;
  Extents shape;
  // The next entries of axis 0.
  std::function<Tensor(int64_t count)> next;

  // Of an array that is in memory.
  static ArrayStream of(const NamedTensor& array);
};

// Fills its argument with a file's next bytes.
using ByteStream = std::function<void(std::span<std::byte> bytes)>;

// For the content of an .npy file of `size` bytes, which `open` reads from the start. None for one
// that is small, or that must be read whole: to be converted, or to say what is wrong with it.
std::optional<ArrayStream> stream_npy(const std::function<ByteStream()>& open, uint64_t size);

// Copies from a mapped file, whose pages are given back once they have been passed.
void copy_and_release(const SharedBytes& mapped, uint64_t position, std::span<std::byte> bytes);

// As Dataset::read.
std::vector<ArrayStream> stream_record(const Dataset& data, int64_t index);

}  // namespace quench::data
