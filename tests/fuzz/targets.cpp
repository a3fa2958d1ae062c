#include "fuzz/targets.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "api/model_state.h"
#include "base/checked.h"
#include "base/hash.h"
#include "cuda/cubin_cache.h"
#include "ir/text.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "onnx/external_files.h"
#include "onnx/import.h"
#include "passes/freeze.h"
#include "passes/fusion/fuse.h"
#include "quant/calibration/statistics_file.h"
#include "quench/compile.h"
#include "quench/error.h"
#include "runtime/sample_inputs.h"
#include "search/recipe.h"
#include "support/temporary_folder.h"
#include "tune/timing_cache.h"

namespace quench::fuzz {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

// A larger model may rightly take long.
constexpr int64_t kMostElements = 1 << 16;
constexpr double kDeadline = 0.2;

const TemporaryFolder& folder() {
  static const TemporaryFolder temporary;
  return temporary;
}

bool is_small(const Model& model) {
  const Graph& graph = model.state().file.graph;
  const Bindings sizes = typical_sizes(graph, {});
  return std::ranges::all_of(graph.values, [&](const auto& value) {
    return element_count(evaluate(value.type.shape, sizes)) <= kMostElements;
  });
}

void run(const Model& model) {
  if (!is_small(model)) return;
  Session session(model, 1);
  session.set_deadline(kDeadline);
  session.run(model.sample_inputs());
}

void onnx_model(std::string_view bytes) {
  // It reads parts that importing skips, and a model that it refuses may still compile.
  takes([](std::string_view model) { onnx::external_locations(model); }, bytes);
  const Tensor file(DType::kU8, {std::ssize(bytes)}, bytes.data());
  // The length chooses the scheme.
  const char* const schemes[] = {"none", "none", "none", "none", "none", "int8", "fp8", "int4"};
  run(compile(OnnxInMemory{file},
              {.quant = schemes[bytes.size() % std::size(schemes)], .tune = "off", .threads = 1})
          .model);
}

void graph_text(std::string_view text) {
  const FindTensor zeros = [](uint64_t /*number*/, DType dtype, const Extents& shape) {
    if (element_count(shape) > kMostElements) throw std::bad_alloc();
    return Tensor(dtype, shape);
  };
  const Graph graph = unfuse(parse(text, zeros));
  run(make_model({graph, "cpu", "none", {}}, lower(graph, *local_backend())));
}

template <class Number>
void overwrite(std::string& file, size_t offset, Number number) {
  std::memcpy(&file[offset], &number, sizeof(number));
}

void mend_checksums(Json& entry, std::string_view file) {
  if (!entry.is_structured()) return;
  for (Json& part : entry) mend_checksums(part, file);
  if (entry.contains("hash") && entry["offset"].is_number_unsigned() &&
      entry["bytes"].is_number_unsigned() && entry["offset"].get<size_t>() <= file.size()) {
    entry["hash"] = hash_text(file.substr(entry["offset"], entry["bytes"]));
  }
}

// With its checksums made right, as someone with ill intent would. docs/file-format.md has the
// offsets.
void model_file(std::string_view bytes) {
  constexpr size_t kHeaderBytes = 40;
  std::string file(bytes);
  const size_t start = file.rfind("{\"frozen_inputs\"");
  if (start != std::string::npos && start >= kHeaderBytes) {
    std::string manifest = file.substr(start);
    file.resize(start);
    const auto is_shallow = [](int depth, Json::parse_event_t, Json&) { return depth < 8; };
    if (Json parsed = Json::parse(manifest, is_shallow, false); !parsed.is_discarded()) {
      mend_checksums(parsed, file);
      manifest = parsed.dump();
    }
    file += manifest;
    overwrite(file, 16, file.size());
    overwrite(file, 24, manifest.size());
    overwrite(file, 32, hash_text(manifest));
  }
  run(Model::load(folder().write("model.qnch", file), "cpu"));
}

// Files are known by their content, so one function serves both kinds.
void arrays(std::string_view bytes) {
  const fs::path path = folder().write("data.npz", bytes);
  const Dataset data = Dataset::open({{path.string()}});
  for (const auto& [name, tensor] : data.read(0)) std::ignore = tensor.clone();
}

void labels(std::string_view bytes) { read_labels(folder().write("labels.txt", bytes)); }

void recipe(std::string_view text) {
  const Layer layer = {.sources = {{"/encoder/layer.0/MatMul", "encoder.layer.0"}}};
  schemes_for(parse_recipe(text), {&layer, 1});
}

Graph frozen_model(const fs::path& path) {
  Pipeline pipeline(onnx::import_model(path, {}).graph);
  freeze(pipeline);
  return pipeline.finish();
}

// With their checksum made right.
void statistics(std::string_view bytes) {
  constexpr size_t kHeaderBytes = 32;
  static const fs::path model = QUENCH_TESTS_FOLDER "/cli/releases/model.onnx";
  static const Graph graph = frozen_model(model);
  static const std::vector<Site> sites = [] {
    std::vector<Layer> layers = find_layers(graph);
    return find_sites(graph, layers);
  }();
  std::string file(bytes);
  uint64_t fingerprint = 0;
  if (file.size() >= kHeaderBytes) {
    std::memcpy(&fingerprint, &file[16], sizeof(fingerprint));
    overwrite(file, 24,
              hash_bytes(std::as_bytes(std::span(file)).subspan(kHeaderBytes), fingerprint));
  }
  const fs::path path = folder().write("model.stats", file);
  load_calibration(path, fingerprint, graph, sites);
  // Quantizing takes far longer than reading.
  if (hash_text(file) % 64 != 0) return;
  run(compile(model, {.quant = "int8-static", .stats = {path}, .tune = "off", .threads = 1}).model);
}

void timings(std::string_view bytes) {
  folder().write("quench/timings/0000000000000001.json", bytes);
  setenv("XDG_CACHE_HOME", folder().path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
  read_timings(1);
}

// With its checksum made right, unless it starts with one.
void cubins(std::string_view bytes) {
  const std::string checksum =
      bytes.starts_with('0') ? "" : fmt::format("{:016x}", hash_text(bytes));
  cuda::read_cached(folder().write("cubin", checksum + std::string(bytes)));
}

}  // namespace

const std::map<std::string_view, Target>& targets() {
  static const std::map<std::string_view, Target> all = {
      {"onnx", onnx_model}, {"graph", graph_text}, {"qnch", model_file}, {"npy", arrays},
      {"npz", arrays},      {"labels", labels},    {"recipe", recipe},   {"stats", statistics},
      {"timings", timings}, {"cubins", cubins}};
  return all;
}

bool takes(Target target, std::string_view bytes) {
  try {
    target(bytes);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
  } catch (const std::bad_alloc&) {
    return false;
  }
  return false;
}

}  // namespace quench::fuzz
