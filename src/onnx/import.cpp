#include "onnx/import.h"

#include <algorithm>

#include "base/fail.h"
#include "base/lfs.h"
#include "base/source_pages.h"
#include "base/text.h"
#include "ir/symbols.h"
#include "ir/verify.h"
#include "onnx/scope.h"

namespace quench::onnx {
namespace {

// Files that people mistake for ONNX models.
void refuse_other_formats(std::string_view bytes) {
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PK\x03\x04",
       "it is a zip archive, such as a PyTorch checkpoint or an .npz, not an ONNX model"},
      {"\x80\x02", "it is a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
      {"\x93NUMPY", "it is a NumPy array, not an ONNX model"},
      {"\x89QNCH", "it is already compiled, and an ONNX model is needed here"},
      {"GGUF", "it is a GGUF file, not an ONNX model"},
      {"<", "it is a web page or XML, not an ONNX model"},
  };
  if (bytes.empty()) fail(ErrorCode::kInvalidModel, "it is empty");
  refuse_lfs_pointer(bytes);
  for (const auto& [signature, problem] : kSignatures) {
    if (bytes.starts_with(signature)) fail(ErrorCode::kInvalidModel, "{}", problem);
  }
  if (bytes.size() > 10 && bytes.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6)) {
    fail(ErrorCode::kInvalidModel,
         "it is a safetensors file, which holds weights but no graph; export the model to ONNX");
  }
}

// "broadcast(a, b) = a", turned so that the broadcast comes first.
std::optional<Check> as_settled_broadcast(Check check) {
  if (as_atom(check.a, Atom::Kind::kBroadcast) == nullptr) std::swap(check.a, check.b);
  const Atom* either = as_atom(check.a, Atom::Kind::kBroadcast);
  const bool settles = check.relation == Check::Relation::kEqual && either != nullptr &&
                       std::count(either->arguments.begin(), either->arguments.end(), check.b) > 0;
  return settles ? std::optional(check) : std::nullopt;
}

std::vector<std::string> warnings_on(const Guesses& guesses) {
  if (guesses.count() == 0) return {};
  return {fmt::format(
      "the branches of the If node {}{} differ in rank, so one was compiled, and inputs that "
      "need the other are refused; --shape chooses",
      guesses.first_subject(),
      guesses.count() > 1 ? fmt::format(" and of {} more", guesses.count() - 1) : "")};
}

class Importer {
 public:
  Importer(Library& library, const ShapeRequests& requests)
      : library_(library), graph_(library.main_graph()), inputs_(model_inputs(graph_, requests)) {
    library.ranges = inputs_.ranges;
  }

  // Where inputs name one size differently, as in ids [a, b] and mask [c, d], the graph carries
  // broadcast(a, c) until some node needs it to be a. Starting again with that knowledge keeps
  // shapes simple throughout.
  ImportedModel translate(Guesses& guesses) {
    settled_.clear();
    while (true) {
      guesses.rewind();
      if (std::optional<Graph> graph = attempt(guesses))
        return {std::move(*graph), library_.tensors.total_bytes(), inputs_.frozen,
                warnings_on(guesses), library_.tensors.locations()};
    }
  }

 private:
  std::optional<Graph> attempt(Guesses& guesses) {
    Builder b;
    b.inherit_facts(settled_, inputs_.ranges);
    Scope scope(library_, b, guesses);
    for (const Input& input : inputs_.inputs) scope.define(input.name, b.add(input));
    scope.define_constants(graph_);
    for (const NodeProto& node : graph_.proto.nodes) {
      const size_t known_checks = b.graph().checks.size();
      scope.translate(node);
      if (learns_from(std::span(b.graph().checks).subspan(known_checks))) return std::nullopt;
    }
    std::set<std::string_view> listed;
    for (const ValueInfoProto& output : graph_.proto.outputs) {
      if (listed.insert(output.name).second) add_output(b, output.name, scope.find(output.name));
    }
    return b.finish();
  }

  // A sequence gives an output for each element, and an empty optional none.
  static void add_output(Builder& b, std::string_view name, const Item& item) {
    if (item.kind == Item::Kind::kStack)
      fail(ErrorCode::kUnsupported, "output {} is a sequence whose length is not constant",
           quote(name));
    for (size_t i = 0; i < item.values.size(); ++i) {
      b.output(item.kind == Item::Kind::kTensor ? std::string(name) : fmt::format("{}.{}", name, i),
               item.values[i]);
    }
  }

  // Other symbols may be numbered differently in the next attempt.
  bool is_on_inputs(const Check& check) const {
    Symbols known;
    for (const Input& input : inputs_.inputs) collect_symbols(input.shape, known);
    return std::ranges::includes(known, symbols_of(check));
  }

  bool learns_from(std::span<const Check> checks) {
    constexpr size_t kMostRestarts = 16;
    for (const Check& check : checks) {
      const std::optional<Check> settled = as_settled_broadcast(check);
      if (!settled || settled_.size() == kMostRestarts || !is_on_inputs(*settled)) continue;
      settled_.push_back(*settled);
      return true;
    }
    return false;
  }

  Library& library_;
  const LoadedGraph& graph_;
  ModelInputs inputs_;
  std::vector<Check> settled_;
};

ImportedModel import_with(const SharedBytes& file, TensorReader tensors,
                          const ShapeRequests& requests) {
  refuse_other_formats(file.text());
  Library library(parse_model(file.text()), tensors);
  Importer importer(library, requests);
  ImportedModel model =
      Guesses::search([&](Guesses& guesses) { return importer.translate(guesses); });
  verify(model.graph);
  return model;
}

}  // namespace

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& entry : operator_table()) names.emplace_back(entry.first);
  for (const auto& entry : structural_operators()) names.emplace_back(entry.first);
  std::ranges::sort(names);
  return names;
}

ImportedModel import_model(const std::filesystem::path& path, const ShapeRequests& requests) {
  const SharedBytes file = map_source(path);
  return with_context([&] { return quote(path.string()); },
                      [&] { return import_with(file, {file, path}, requests); });
}

ImportedModel import_model(const SharedBytes& model,
                           std::map<std::string, SharedBytes> external_data,
                           const ShapeRequests& requests) {
  return import_with(model, {model, std::move(external_data)}, requests);
}

}  // namespace quench::onnx
