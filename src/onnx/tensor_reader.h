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

// Finds the elements of a file's tensors, in place where they are aligned.
class TensorReader {
 public:
  // `file` holds the bytes that the TensorProtos point into, and was read from `path`.
  TensorReader(SharedBytes file, std::filesystem::path path)
      : file_(std::move(file)), path_(std::move(path)) {}

  Tensor read(const TensorProto& proto);
  // As a dense tensor.
  Tensor read(const SparseTensorProto& proto);

  // Of the file and the external data that was read so far.
  size_t total_bytes() const;

 private:
  SharedBytes external_bytes(const TensorProto& proto, size_t expected_size);

  SharedBytes file_;
  std::filesystem::path path_;
  std::map<std::filesystem::path, SharedBytes> external_files_;
};

}  // namespace quench::onnx
