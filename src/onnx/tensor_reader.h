#pragma once

#include <filesystem>
#include <map>

#include "base/file.h"
#include "onnx/proto.h"
#include "quench/tensor.h"

namespace quench::onnx {

// Fails by name for the types that quench has no storage for.
DType dtype_of(int64_t data_type);
int32_t data_type_of(DType dtype);

// By the location that a tensor names.
using ExternalData = std::map<std::string, SharedBytes>;

// Finds the elements of a file's tensors, in place where they are aligned.
// TensorProto.UINT4, which INT4 follows.
inline constexpr int32_t kUInt4 = 21;
bool is_4_bit(int64_t data_type);

class TensorReader {
 public:
  // `file` holds the bytes that the TensorProtos point into, and was read from `path`.
  TensorReader(SharedBytes file, std::filesystem::path path)
      : file_(std::move(file)), path_(std::move(path)) {}
  // For a model that has no folder.
  TensorReader(SharedBytes file, ExternalData external_data)
      : file_(std::move(file)), external_files_(std::move(external_data)) {}

  Tensor read(const TensorProto& proto);
  // One of 4-bit integers, as bytes.
  Tensor read_widened(TensorProto proto);
  // As a dense tensor.
  Tensor read(const SparseTensorProto& proto);

  // Of the file and the external data that was read so far.
  size_t total_bytes() const;
  std::vector<std::string> locations() const;

 private:
  SharedBytes external_bytes(const TensorProto& proto, size_t expected_size);

  SharedBytes file_;
  std::filesystem::path path_;
  ExternalData external_files_;
};

}  // namespace quench::onnx
