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
// that holds no name has the empty name, as has a lone "arr_0" in an .npz.
using Record = std::vector<NamedTensor>;

// A sequence of records, each read when it is asked for. Copies share their source.
class Dataset {
 public:
  // No records.
  Dataset() = default;
  explicit Dataset(std::vector<Record> records);

  // Each argument is an .npz, .npy or .pb file or a folder of them, as PATH or as NAME=PATH.
  // A file gives one record and a folder one per file; the arguments' records are joined in order.
  // NAME renames a file's only array, or picks one of several. A folder is read in natural order
  // (2 before 10), without its hidden files, subfolders and files of other extensions.
  static Dataset open(std::span<const std::string> arguments);

  int64_t size() const;
  // None for records in memory.
  std::vector<std::filesystem::path> files() const;
  // Reads and verifies the record's files anew on each call. Its tensors may be mapped from them,
  // and must not be written. Several threads may read at once.
  Record read(int64_t index) const;

  // For the library itself. There must be records.
  class Source;
  const Source& source() const { return *source_; }

 private:
  std::shared_ptr<const Source> source_;
};

// Class numbers (0, 1, 2, ...), from an .npy or a one-array .npz of shape [n] or [n, 1], or from
// text with one number per line after an optional header.
std::vector<int64_t> read_labels(const std::filesystem::path& path);

// The tensor itself; but in f32 if it is bf16 or FP8, which numpy lacks and f32 holds exactly.
Tensor in_numpy_type(const Tensor& tensor);

// Writes an archive that numpy.load reads. `path` is replaced only once the archive is whole.
void write_npz(const std::filesystem::path& path, std::span<const NamedTensor> arrays);

}  // namespace quench
