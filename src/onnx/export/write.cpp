// The bytes of a draft. The numbers of fields are those of onnx.proto.
#include <algorithm>
#include <optional>
#include <protozero/pbf_writer.hpp>

#include "base/checked.h"
#include "base/file.h"
#include "onnx/export/export.h"
#include "onnx/tensor_reader.h"

namespace quench::onnx {
namespace {

using protozero::pbf_writer;

// Smaller tensors stay in the model's file, where shape inference can read them.
constexpr size_t kLeastExternalBytes = 1024;
// External data can then be mapped.
constexpr int64_t kPage = 4096;
constexpr const char* kMicrosoftDomain = "com.microsoft";

template <class Write>
std::string message(const Write& write) {
  std::string bytes;
  pbf_writer writer(bytes);
  write(writer);
  return bytes;
}

// What comes ahead of a field of that many bytes.
std::string field_header(uint32_t number, size_t size) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, number << 3U | 2U);
  protozero::add_varint_to_buffer(&bytes, size);
  return bytes;
}

std::string entry(const std::string& key, const std::string& value) {
  return message([&](pbf_writer& out) {
    out.add_string(1, key);
    out.add_string(2, value);
  });
}

// Sizes with one name are taken to be equal, which in a loop's body they need not be.
std::string value_info(const DeclaredTensor& tensor, bool names_sizes) {
  std::string shape;
  for (const Dim& size : tensor.type.shape) {
    pbf_writer(shape).add_message(1, message([&](pbf_writer& out) {
                                    if (size.is_constant())
                                      return out.add_int64(1, size.constant());
                                    if (names_sizes) out.add_string(2, to_string(size));
                                  }));
  }
  const std::string tensor_type = message([&](pbf_writer& out) {
    out.add_int32(1, data_type_of(tensor.type.dtype));
    out.add_message(2, shape);
  });
  return message([&](pbf_writer& out) {
    out.add_string(1, tensor.name);
    out.add_message(2, field_header(1, tensor_type.size()) + tensor_type);
  });
}

std::string graph_fields(const DraftGraph& graph, bool is_main);

// Each writes the value, and gives its AttributeType.
struct AttributeWriter {
  pbf_writer& out;

  int operator()(float number) const { return out.add_float(2, number), 1; }
  int operator()(int64_t number) const { return out.add_int64(3, number), 2; }
  int operator()(std::string_view text) const { return out.add_bytes(4, std::string(text)), 3; }
  int operator()(const std::shared_ptr<DraftGraph>& body) const {
    return out.add_message(6, graph_fields(*body, false)), 5;
  }
  int operator()(const Extents& numbers) const {
    for (const int64_t number : numbers) out.add_int64(8, number);
    return 7;
  }
};

std::string node_fields(const DraftNode& node) {
  return message([&](pbf_writer& out) {
    for (const std::string& input : node.inputs) out.add_string(1, input);
    for (const std::string& output : node.outputs) out.add_string(2, output);
    out.add_string(3, node.name);
    out.add_string(4, std::string(node.type));
    if (node.type == kMatMulNBits) out.add_string(7, kMicrosoftDomain);
    for (const DraftAttribute& attribute : node.attributes) {
      out.add_message(5, message([&](pbf_writer& fields) {
                        fields.add_string(1, std::string(attribute.name));
                        fields.add_enum(20, std::visit(AttributeWriter{fields}, attribute.value));
                      }));
    }
  });
}

// All but the initializers.
std::string graph_fields(const DraftGraph& graph, bool is_main) {
  return message([&](pbf_writer& out) {
    for (const DraftNode& node : graph.nodes) out.add_message(1, node_fields(node));
    out.add_string(2, is_main ? "main" : "body");
    for (const DeclaredTensor& input : graph.inputs)
      out.add_message(11, value_info(input, is_main));
    for (const DeclaredTensor& output : graph.outputs)
      out.add_message(12, value_info(output, is_main));
  });
}

std::string opset_import(const std::string& domain, int64_t version) {
  return message([&](pbf_writer& out) {
    out.add_string(1, domain);
    out.add_int64(2, version);
  });
}

// All but the graph.
std::string model_fields(const DraftModel& model) {
  constexpr int64_t kFirstVersion = 7;
  // The opsets that came with each later version of the format.
  constexpr int64_t kRises[] = {15, 19, 21, 23, 24, 25};
  return message([&](pbf_writer& out) {
    out.add_int64(1, kFirstVersion + (std::ranges::upper_bound(kRises, model.opset) - kRises));
    out.add_string(2, "quench");
    out.add_string(3, QUENCH_VERSION);
    out.add_message(8, opset_import("", model.opset));
    if (model.has_matmul_nbits) out.add_message(8, opset_import(kMicrosoftDomain, 1));
  });
}

// A file as pieces, so that weights are written from where they lie.
class Pieces {
 public:
  void add(std::string text, Tensor elements = {}) {
    size_ += text.size() + elements.byte_size();
    pieces_.emplace_back(std::move(text), std::move(elements));
  }

  size_t size() const { return size_; }

  void write(AtomicFile& file) const {
    for (const auto& [text, elements] : pieces_) {
      file.write(text);
      file.write({elements.data(), elements.byte_size()});
    }
  }

 private:
  std::vector<std::pair<std::string, Tensor>> pieces_;
  size_t size_ = 0;
};

struct Contents {
  Pieces graph;
  Pieces data;

  // With a `location`, large tensors go to `data`.
  Contents(const DraftModel& model, const std::string& location) {
    graph.add(graph_fields(model.graph, true));
    for (const auto& [name, tensor] : model.constants)
      add_initializer(name, tensor, model.nibbles.contains(name), location);
  }

  void add_initializer(const std::string& name, Tensor tensor, bool is_nibbles,
                       const std::string& location) {
    std::string fields;
    pbf_writer out(fields);
    for (const int64_t size : tensor.shape()) out.add_int64(1, size);
    out.add_int32(2, is_nibbles ? kUInt4 : data_type_of(tensor.dtype()));
    if (is_nibbles) tensor = to_nibbles(tensor);
    out.add_string(8, name);
    if (location.empty() || tensor.byte_size() < kLeastExternalBytes) {
      fields += field_header(9, tensor.byte_size());
      return graph.add(field_header(5, fields.size() + tensor.byte_size()) + fields, tensor);
    }
    const size_t offset = round_up(static_cast<int64_t>(data.size()), kPage);
    data.add(std::string(offset - data.size(), '\0'), tensor);
    out.add_message(13, entry("location", location));
    out.add_message(13, entry("offset", std::to_string(offset)));
    out.add_message(13, entry("length", std::to_string(tensor.byte_size())));
    out.add_enum(14, 1);
    graph.add(field_header(5, fields.size()) + fields);
  }
};

}  // namespace

ExportReport write_model(const DraftModel& model, const std::filesystem::path& path,
                         const ExportOptions& options, const CheckPath& check_data_file) {
  ExportReport report = {model.opset, 0, {}};
  Contents contents(model, "");
  const auto head = [&] { return model_fields(model) + field_header(7, contents.graph.size()); };
  std::optional<AtomicFile> data;
  if (head().size() + contents.graph.size() > options.largest_file) {
    report.data_file = path.string() + ".data";
    check_data_file(report.data_file);
    contents = Contents(model, report.data_file.filename().string());
    contents.data.write(data.emplace(report.data_file));
  }
  AtomicFile file(path);
  file.write(head());
  contents.graph.write(file);
  if (data) data->commit();
  file.commit();
  report.bytes = head().size() + contents.graph.size() + contents.data.size();
  return report;
}

}  // namespace quench::onnx
