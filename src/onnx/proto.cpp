#include "onnx/proto.h"

#include <protozero/pbf_reader.hpp>

#include "base/fail.h"

namespace quench::onnx {
namespace {

using protozero::pbf_wire_type;

// One field of a message. Each getter checks the wire type, which protozero only asserts.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : reader_(reader) {}

  uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::string_view bytes() {
    expect(pbf_wire_type::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  int64_t integer() {
    expect(pbf_wire_type::varint);
    return reader_.get_int64();
  }

  // Repeated numbers come one to a field, or packed into one.
  void append_integers(std::vector<int64_t>& list) {
    if (!is_packed()) return list.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }

  void append_floats(std::vector<double>& list) {
    if (is_packed()) {
      for (const float value : reader_.get_packed_float()) list.push_back(value);
      return;
    }
    expect(pbf_wire_type::fixed32);
    list.push_back(reader_.get_float());
  }

  void append_doubles(std::vector<double>& list) {
    if (is_packed()) {
      for (const double value : reader_.get_packed_double()) list.push_back(value);
      return;
    }
    expect(pbf_wire_type::fixed64);
    list.push_back(reader_.get_double());
  }

 private:
  bool is_packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }

  void expect(pbf_wire_type type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  }

  protozero::pbf_reader& reader_;
};

// `read` must consume the field that it is given.
template <class Read>
void for_each_field(std::string_view message, const Read& read) {
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    while (reader.next()) read(Field(reader));
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorCode::kInvalidModel, "it is cut short, or is not an ONNX file");
  } catch (const protozero::exception&) {
    fail(ErrorCode::kInvalidModel, "it is damaged, or is not an ONNX file");
  }
}

// The last field with that number, which must hold a string or a message.
std::optional<std::string_view> find_bytes(std::string_view message, uint32_t number) {
  std::optional<std::string_view> found;
  for_each_field(message, [&](Field field) {
    if (field.number() != number) return field.skip();
    found = field.bytes();
  });
  return found;
}

std::optional<int64_t> find_integer(std::string_view message, uint32_t number) {
  std::optional<int64_t> found;
  for_each_field(message, [&](Field field) {
    if (field.number() != number) return field.skip();
    found = field.integer();
  });
  return found;
}

void add_entry(std::map<std::string_view, std::string_view>& entries, std::string_view entry) {
  entries[find_bytes(entry, 1).value_or("")] = find_bytes(entry, 2).value_or("");
}

std::string_view without_alias(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

void add_opset(Opsets& opsets, std::string_view entry) {
  opsets[without_alias(find_bytes(entry, 1).value_or(""))] = find_integer(entry, 2).value_or(0);
}

// Protobuf would merge the pieces of a message that comes twice. No writer makes such a file, and
// taking the last piece alone would misread it.
template <class Message>
void set_once(std::optional<Message>& place, Message message) {
  if (place) fail(ErrorCode::kInvalidModel, "it is damaged, or is two files joined together");
  place = std::move(message);
}

// Two bytes of a file can stand for an attribute that takes hundreds in memory.
class Allowance {
 public:
  template <class Entry>
  void add(std::vector<Entry>& list, Entry entry) {
    constexpr size_t kMostEntries = 1'000'000;
    constexpr size_t kMostBytes = size_t{1} << 30;
    bytes_ += sizeof(Entry);
    if (list.size() == kMostEntries || bytes_ > kMostBytes) {
      fail(ErrorCode::kUnsupported, "it has more than {} nodes, attributes or tensors",
           kMostEntries);
    }
    list.push_back(std::move(entry));
  }

 private:
  size_t bytes_ = 0;
};

// clang-format off
SparseTensorProto parse_sparse_tensor(std::string_view bytes) {
  SparseTensorProto tensor;
  for_each_field(bytes, [&](Field field) {
    switch (field.number()) {
      case 1: tensor.values = parse_tensor(field.bytes()); break;
      case 2: tensor.indices = parse_tensor(field.bytes()); break;
      case 3: field.append_integers(tensor.dims); break;
      default: field.skip();
    }
  });
  return tensor;
}

AttributeProto parse_attribute(std::string_view bytes) {
  AttributeProto attribute;
  for_each_field(bytes, [&](Field field) {
    switch (field.number()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: case 7: field.append_floats(attribute.reals); break;
      case 3: case 8: field.append_integers(attribute.integers); break;
      case 4: attribute.text = field.bytes(); break;
      case 5: set_once(attribute.tensor, parse_tensor(field.bytes())); break;
      case 9: attribute.texts.push_back(field.bytes()); break;
      case 21: attribute.reference = field.bytes(); break;
      case 22: set_once(attribute.sparse_tensor, parse_sparse_tensor(field.bytes())); break;
      case 6: case 11: attribute.graphs.push_back(field.bytes()); break;
      default: field.skip();
    }
  });
  return attribute;
}

NodeProto parse_node(std::string_view bytes, Allowance& allowance) {
  NodeProto node;
  for_each_field(bytes, [&](Field field) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op_type = field.bytes(); break;
      case 5: allowance.add(node.attributes, parse_attribute(field.bytes())); break;
      case 7: node.domain = without_alias(field.bytes()); break;
      case 8: node.overload = field.bytes(); break;
      case 9: add_entry(node.metadata, field.bytes()); break;
      default: field.skip();
    }
  });
  return node;
}

FunctionProto parse_function(std::string_view bytes, Allowance& allowance) {
  FunctionProto function;
  for_each_field(bytes, [&](Field field) {
    switch (field.number()) {
      case 1: function.name = field.bytes(); break;
      case 4: allowance.add(function.body.inputs, {field.bytes()}); break;
      case 5: allowance.add(function.body.outputs, {field.bytes()}); break;
      case 7: allowance.add(function.body.nodes, parse_node(field.bytes(), allowance)); break;
      case 9: add_opset(function.opsets, field.bytes()); break;
      case 10: function.domain = without_alias(field.bytes()); break;
      case 11: allowance.add(function.defaults, parse_attribute(field.bytes())); break;
      case 13: function.overload = field.bytes(); break;
      default: field.skip();
    }
  });
  return function;
}
// clang-format on

ValueInfoProto parse_value_info(std::string_view bytes) {
  ValueInfoProto info;
  info.name = find_bytes(bytes, 1).value_or("");
  std::string_view type = find_bytes(bytes, 2).value_or("");
  if (const auto optional = find_bytes(type, 9)) type = find_bytes(*optional, 1).value_or("");
  const auto tensor_type = find_bytes(type, 1);
  if (!tensor_type) return info;
  info.is_tensor = true;
  info.element_type = static_cast<int32_t>(find_integer(*tensor_type, 1).value_or(0));
  if (const auto shape = find_bytes(*tensor_type, 2)) {
    std::vector<DimensionProto>& dimensions = info.shape.emplace();
    for_each_field(*shape, [&](Field field) {
      if (field.number() != 1) return field.skip();
      const std::string_view dimension = field.bytes();
      dimensions.push_back({find_integer(dimension, 1), find_bytes(dimension, 2).value_or("")});
    });
  }
  return info;
}

}  // namespace

// clang-format off
TensorProto parse_tensor(std::string_view bytes) {
  TensorProto tensor;
  for_each_field(bytes, [&](Field field) {
    switch (field.number()) {
      case 1: field.append_integers(tensor.dims); break;
      case 2: tensor.data_type = static_cast<int32_t>(field.integer()); break;
      case 4: field.append_floats(tensor.reals); break;
      case 5: case 7: case 11: field.append_integers(tensor.integers); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.raw_data = field.bytes(); break;
      case 10: field.append_doubles(tensor.reals); break;
      case 13: add_entry(tensor.external_data, field.bytes()); break;
      case 14: tensor.is_external = field.integer() == 1; break;
      default: field.skip();
    }
  });
  return tensor;
}

GraphProto parse_graph(std::string_view bytes) {
  GraphProto graph;
  Allowance allowance;
  for_each_field(bytes, [&](Field field) {
    switch (field.number()) {
      case 1: allowance.add(graph.nodes, parse_node(field.bytes(), allowance)); break;
      case 5: allowance.add(graph.initializers, parse_tensor(field.bytes())); break;
      case 11: allowance.add(graph.inputs, parse_value_info(field.bytes())); break;
      case 12: allowance.add(graph.outputs, parse_value_info(field.bytes())); break;
      case 15:
        allowance.add(graph.sparse_initializers, parse_sparse_tensor(field.bytes()));
        break;
      default: field.skip();
    }
  });
  return graph;
}
// clang-format on

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  Allowance allowance;
  for_each_field(bytes, [&](Field field) {
    if (field.number() == 7) {
      set_once(model.graph, parse_graph(field.bytes()));
    } else if (field.number() == 8) {
      add_opset(model.opsets, field.bytes());
    } else if (field.number() == 25) {
      allowance.add(model.functions, parse_function(field.bytes(), allowance));
    } else {
      field.skip();
    }
  });
  return model;
}

}  // namespace quench::onnx
