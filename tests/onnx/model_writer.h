// Writes ONNX files field by field, with the numbers of onnx.proto.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace quench::onnx::writer {

// Serialized fields. Joining two gives a message with both.
using Fields = std::string;

enum ElementType { kFloat = 1, kInt32 = 6, kInt64 = 7, kString = 8, kFloat16 = 10 };

inline std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline Fields field(int number, int64_t value) { return varint(number << 3) + varint(value); }

inline Fields field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

template <class T>
Fields repeated(int number, const std::vector<T>& values) {
  Fields fields;
  for (const T& value : values) fields += field(number, value);
  return fields;
}

inline std::string raw_floats(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

// ---- Fields of a NodeProto ----

inline Fields attribute(const std::string& name, int64_t value) {
  return field(5, field(1, name) + field(3, value));
}

inline Fields real_attribute(const std::string& name, float value) {
  return field(5, field(1, name) + varint(2 << 3 | 5) + raw_floats({value}));
}

// ---- Fields of a GraphProto ----

inline Fields node(const std::string& op, const std::vector<std::string>& inputs,
                   const std::string& output, const Fields& more = "") {
  return field(1, repeated(1, inputs) + field(2, output) + field(4, op) + more);
}

inline Fields initializer(const std::string& name, ElementType type,
                          const std::vector<int64_t>& shape, const Fields& data) {
  return field(5, repeated(1, shape) + field(2, type) + field(8, name) + data);
}

inline Fields list(const std::string& name, const std::vector<int64_t>& values) {
  return initializer(name, kInt64, {std::ssize(values)}, repeated(7, values));
}

// A size that starts with a digit is a number, and any other a name.
inline Fields input(const std::string& name, const std::vector<std::string>& shape,
                    ElementType type = kFloat) {
  Fields sizes;
  for (const std::string& size : shape) {
    const bool is_number = size[0] >= '0' && size[0] <= '9';
    sizes += field(1, is_number ? field(1, std::stoll(size)) : field(2, size));
  }
  return field(11, field(1, name) + field(2, field(1, field(1, type) + field(2, sizes))));
}

// ---- A ModelProto, whose output is "y" ----

inline std::string model(const Fields& graph, int64_t opset = 18) {
  return field(1, 9) + field(7, graph + field(12, field(1, "y"))) + field(8, field(2, opset));
}

}  // namespace quench::onnx::writer
