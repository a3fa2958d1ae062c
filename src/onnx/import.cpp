#include "onnx/import.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "ir/verify.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

constexpr int64_t kOldestOpset = 1;
// A later opset may give an operator a new attribute or a new meaning, which would go unnoticed.
constexpr int64_t kNewestOpset = 29;

// Files that people mistake for ONNX models.
void refuse_other_formats(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"version https://git-lfs",
       "it is a Git LFS pointer, not the model; fetch it with git lfs pull"},
      {"PK\x03\x04",
       "it is a zip archive, such as a PyTorch checkpoint or an .npz, not an ONNX model"},
      {"\x80\x02", "it is a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
      {"\x93NUMPY", "it is a NumPy array, not an ONNX model"},
      {"\x89QNCH", "it is already compiled, and an ONNX model is needed here"},
      {"GGUF", "it is a GGUF file, not an ONNX model"},
      {"<", "it is a web page or XML, not an ONNX model"},
  };
  if (bytes.empty()) fail(ErrorCode::kInvalidModel, "it is empty");
  for (const auto& [signature, problem] : kSignatures) {
    if (bytes.starts_with(signature)) fail(ErrorCode::kInvalidModel, "{}", problem);
  }
  if (bytes.size() > 10 && bytes.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6)) {
    fail(ErrorCode::kInvalidModel,
         "it is a safetensors file, which holds weights but no graph; export the model to ONNX");
  }
}

std::string printable(std::string_view name) {
  const std::string quoted = quote(name);
  return quoted.substr(1, quoted.size() - 2);
}

std::string full_name(const NodeProto& node) {
  return fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
}

void count_unknown(const GraphProto& graph, const OperatorTable& table,
                   std::map<std::string, int>& counts, int depth = 0) {
  constexpr int kDeepest = 32;
  for (const NodeProto& node : graph.nodes) {
    if (!table.contains(full_name(node))) ++counts[printable(full_name(node))];
    for (const AttributeProto& attribute : node.attributes) {
      for (const std::string_view nested : attribute.graphs) {
        if (depth < kDeepest) count_unknown(parse_graph(nested), table, counts, depth + 1);
      }
    }
  }
}

void refuse_unknown_operators(const GraphProto& graph, const OperatorTable& table) {
  std::map<std::string, int> counts;
  count_unknown(graph, table, counts);
  if (counts.empty()) return;
  const bool is_quantized =
      counts.contains("DequantizeLinear") || counts.contains("DynamicQuantizeLinear");
  fail(ErrorCode::kUnsupported, "it uses operators that quench does not support: {}{}",
       join(counts, ", ",
            [](const auto& entry) {
              return fmt::format("{} ({} node{})", entry.first, entry.second,
                                 entry.second == 1 ? "" : "s");
            }),
       is_quantized ? "\nit is quantized already; give the float model instead" : "");
}

// PyTorch's exporter notes "path: class/path: class/../node: op", the innermost module last.
Source source_of(const NodeProto& node) {
  Source source = {
      std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name)};
  if (const auto found = node.metadata.find("namespace"); found != node.metadata.end()) {
    std::string_view scopes = found->second.substr(0, found->second.rfind('/'));
    scopes = scopes.substr(scopes.rfind('/') + 1);
    source.module = scopes.substr(0, scopes.find(':'));
  }
  return source;
}

// "broadcast(a, b) = a", turned so that the broadcast comes first.
std::optional<Check> as_settled_broadcast(Check check) {
  if (as_atom(check.a, Atom::Kind::kBroadcast) == nullptr) std::swap(check.a, check.b);
  const Atom* either = as_atom(check.a, Atom::Kind::kBroadcast);
  const bool settles = check.relation == Check::Relation::kEqual && either != nullptr &&
                       std::count(either->arguments.begin(), either->arguments.end(), check.b) > 0;
  return settles ? std::optional(check) : std::nullopt;
}

class Importer {
 public:
  Importer(const GraphProto& proto, int64_t opset, TensorReader& tensors,
           const ShapeRequests& requests)
      : proto_(proto), opset_(opset), tensors_(tensors), inputs_(model_inputs(proto, requests)) {
    for (const TensorProto& initializer : proto.initializers)
      initializers_.push_back(tensors.read(initializer));
  }

  // Where inputs name one size differently, as in ids [a, b] and mask [c, d], the graph carries
  // broadcast(a, c) until some node needs it to be a. Starting again with that knowledge keeps
  // shapes simple throughout.
  Graph translate(const OperatorTable& table) {
    while (true) {
      if (std::optional<Graph> graph = attempt(table)) return std::move(*graph);
    }
  }

 private:
  std::optional<Graph> attempt(const OperatorTable& table) {
    Builder b;
    b.inherit_facts(settled_, inputs_.ranges);
    values_.clear();
    for (const Input& input : inputs_.inputs) define(input.name, b.add(input));
    for (size_t i = 0; i < initializers_.size(); ++i) {
      values_[proto_.initializers[i].name] = b.constant(initializers_[i]);
    }
    for (const NodeProto& node : proto_.nodes) {
      const size_t known_checks = b.graph().checks.size();
      const Source source = source_of(node);
      b.set_sources({source});
      with_context([&] { return fmt::format("{} node {}", node.op_type, label_of({&source, 1})); },
                   [&] { translate_node(b, node, table.at(full_name(node))); });
      if (learns_from(std::span(b.graph().checks).subspan(known_checks))) return std::nullopt;
    }
    for (const ValueInfoProto& output : proto_.outputs)
      b.output(std::string(output.name), find(output.name));
    return b.finish();
  }

  bool learns_from(std::span<const Check> checks) {
    constexpr size_t kMostRestarts = 16;
    for (const Check& check : checks) {
      const std::optional<Check> settled = as_settled_broadcast(check);
      if (!settled || settled_.size() == kMostRestarts) continue;
      settled_.push_back(*settled);
      return true;
    }
    return false;
  }

  void translate_node(Builder& b, const NodeProto& node, const Operator& entry) {
    std::vector<Value> inputs;
    for (const std::string_view name : node.inputs)
      inputs.push_back(name.empty() ? Value() : find(name));
    const Results results = entry.translate(b, OnnxNode(node, std::move(inputs), opset_, tensors_));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= results.size()) fail(ErrorCode::kInvalidModel, "it has no output {}", i);
      define(node.outputs[i], results[i]);
    }
  }

  void define(std::string_view name, Value value) {
    if (!values_.emplace(name, value).second)
      fail(ErrorCode::kInvalidModel, "{} is defined twice", quote(name));
  }

  Value find(std::string_view name) const {
    const auto found = values_.find(name);
    if (found == values_.end())
      fail(ErrorCode::kInvalidModel, "nothing defines {} before it is used", quote(name));
    return found->second;
  }

  const GraphProto& proto_;
  int64_t opset_;
  TensorReader& tensors_;
  ModelInputs inputs_;
  std::vector<Tensor> initializers_;
  std::vector<Check> settled_;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& entry : operator_table()) names.emplace_back(entry.first);
  return names;
}

ImportedModel import_model(const std::filesystem::path& path, const ShapeRequests& requests) {
  const SharedBytes file = map_file(path);
  return with_context(
      [&] { return quote(path.string()); },
      [&] {
        refuse_other_formats(file.text());
        const ModelProto model = parse_model(file.text());
        if (!model.graph)
          fail(ErrorCode::kInvalidModel, "it holds no graph, so it is not an ONNX model");
        if (model.graph->outputs.empty())
          fail(ErrorCode::kInvalidModel, "its graph has no outputs");
        if (model.graph->has_sparse_initializers)
          fail(ErrorCode::kUnsupported, "sparse weights are not supported");
        const OperatorTable table = operator_table();
        refuse_unknown_operators(*model.graph, table);
        if (!model.opsets.contains(""))
          fail(ErrorCode::kInvalidModel, "it names no opset; it may be cut short");
        const int64_t opset = model.opsets.at("");
        if (opset < kOldestOpset || opset > kNewestOpset) {
          fail(ErrorCode::kUnsupported,
               "it uses opset {}, but quench reads opsets {} to {}; convert it with "
               "onnx.version_converter",
               opset, kOldestOpset, kNewestOpset);
        }
        TensorReader tensors(file, path);
        Graph graph = Importer(*model.graph, opset, tensors, requests).translate(table);
        verify(graph);
        return ImportedModel{std::move(graph), tensors.total_bytes()};
      });
}

}  // namespace quench::onnx
