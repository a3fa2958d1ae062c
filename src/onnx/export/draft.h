// An ONNX model that is being made.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace quench::onnx {

// The only operator that is written outside the standard domain.
inline constexpr std::string_view kMatMulNBits = "MatMulNBits";

struct DraftGraph;

struct DraftAttribute {
  std::string_view name;
  std::variant<int64_t, float, std::string_view, Extents, std::shared_ptr<DraftGraph>> value;
};

struct DraftNode {
  std::string_view type;
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<DraftAttribute> attributes;
};

struct DeclaredTensor {
  std::string name;
  Type type;
};

struct DraftGraph {
  std::vector<DeclaredTensor> inputs;
  std::vector<DeclaredTensor> outputs;
  std::vector<DraftNode> nodes;
};

struct DraftModel {
  DraftGraph graph;
  // Those of inner graphs too.
  std::vector<NamedTensor> constants;
  int64_t opset = 0;
  // The names of those that are written as uint4.
  std::set<std::string> nibbles = {};
  bool has_matmul_nbits = false;
};

}  // namespace quench::onnx
