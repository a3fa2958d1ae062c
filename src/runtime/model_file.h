// The .qnch file, as docs/file-format.md describes it.
#pragma once

#include <filesystem>

#include "plan/accelerator.h"
#include "plan/choices.h"

namespace quench {

// What compiling did with some nodes, and why.
struct Remark {
  std::vector<Source> sources;
  // As "fold_padding declined", or one of those below.
  std::string topic;
  std::string text;
};

inline constexpr std::string_view kLeftFloat = "not quantized";
inline constexpr std::string_view kQuantized = "quantized";

struct ModelFile {
  // Quantized and packed, but not fused.
  Graph graph;
  std::string target;
  std::string quant;
  Choices choices;
  // Inputs of the ONNX model that have an initializer, and became constants.
  std::vector<std::string> frozen_inputs = {};
  // Of what is not quantized.
  std::string precision = "f32";
  // For a GPU.
  std::vector<KernelImage> kernels = {};
  std::vector<Remark> remarks = {};
  // The mask whose padding is skipped, if any. The graph is that of the padded model.
  std::string ragged = {};
};

// Whether the file starts as a .qnch file does.
bool is_model_file(const std::filesystem::path& path);

// Maps the file and verifies all of it. The graph's constants point into the mapping.
ModelFile read_model_file(const std::filesystem::path& path);

// Replaces `path` only once the new file is whole. Returns its size.
size_t write_model_file(const std::filesystem::path& path, const ModelFile& model);
// What that would return.
size_t model_file_bytes(const ModelFile& model);

}  // namespace quench
