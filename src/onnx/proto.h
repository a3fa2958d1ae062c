// The parts of onnx.proto that quench reads. Strings and raw data point into the file's bytes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

namespace quench::onnx {

struct TensorProto {
  std::string_view name;
  int32_t data_type = 0;
  std::vector<int64_t> dims;
  // The elements are in one of these.
  std::optional<std::string_view> raw_data;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external_data;
};

struct SparseTensorProto {
  TensorProto values;
  TensorProto indices;
  std::vector<int64_t> dims;
};

struct AttributeProto {
  std::string_view name;
  // A single number is a list of one.
  std::vector<double> reals;
  std::vector<int64_t> integers;
  std::string_view text;
  std::vector<std::string_view> texts;
  std::optional<TensorProto> tensor;
  std::optional<SparseTensorProto> sparse_tensor;
  // In a function: the caller's attribute that gives the value.
  std::string_view reference;
  // Serialized GraphProtos.
  std::vector<std::string_view> graphs;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;
  std::map<std::string_view, std::string_view> metadata;
};

struct DimensionProto {
  std::optional<int64_t> value;
  std::string_view name;
};

struct ValueInfoProto {
  std::string_view name;
  // Or an optional one.
  bool is_tensor = false;
  int32_t element_type = 0;
  std::optional<std::vector<DimensionProto>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<SparseTensorProto> sparse_initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
};

// By domain. The standard one is "".
using Opsets = std::map<std::string_view, int64_t>;

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  // Its inputs and outputs have only names.
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::optional<GraphProto> graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
};

ModelProto parse_model(std::string_view bytes);
GraphProto parse_graph(std::string_view bytes);
TensorProto parse_tensor(std::string_view bytes);

}  // namespace quench::onnx
