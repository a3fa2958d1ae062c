// Named arrays in files: .npy, .npz, ONNX .pb tensors, and folders of them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "quench/tensor.h"

namespace quench {

// Arrays that belong together, such as one value for each input of a model. An array from a file
// that holds no name has the empty name.
using Record = std::vector<NamedTensor>;

// A sequence of records, each read when it is asked for. Copies share their source.
class Dataset {
 public:
  // No records.
  Dataset() = default;
  explicit Dataset(std::vector<Record> records);

  // Each argument is an .npz, .npy or .pb file or a folder of them, as PATH or as NAME=PATH.
  // A file gives one record and a folder one per file; the arguments' records are joined in order.
  static Dataset open(std::span<const std::string> arguments);

  int64_t size() const;
  Record read(int64_t index) const;

  class Source;

 private:
  std::shared_ptr<const Source> source_;
};

// Class numbers, from an integer .npy, an .npz with one array, or text with one number per line.
std::vector<int64_t> read_labels(const std::filesystem::path& path);

// Writes an archive that numpy.load reads. `path` is replaced only once the archive is whole.
void write_npz(const std::filesystem::path& path, std::span<const NamedTensor> arrays);

}  // namespace quench
