// The compiler's account of itself.
#pragma once

#include "quench/compile.h"

namespace quench {

// What became of one node of the source model.
struct Explanation {
  std::string node;
  std::string module;
  // Into Model::steps(). None for a view, which costs nothing.
  std::vector<size_t> steps;
  // Sentences on its quantization, on rewrites that were declined, and on where its step ends.
  std::vector<std::string> reasons;
};

// `name` is a node's, a module's, or a shell pattern for either; failing those, a part of one.
std::vector<Explanation> explain(const Model& model, const std::string& name);

struct ReportOptions {
  std::string title = "model";
  // Of the call that is timed. By default they are a sample of `data`, or else generated.
  std::optional<Record> inputs = {};
  // The float model, without which there is no "before".
  std::optional<Model> reference = {};
  // To compare the two on, of which at most 128 samples are used. By default `inputs`.
  std::optional<Dataset> data = {};
  // As the page names them, after their number.
  std::string data_description = "samples";
  std::optional<std::vector<int64_t>> labels = {};
  std::string mask = {};
  std::optional<CompileReport> compiled = {};
  int threads = 0;
  Progress progress = {};
};

// Measures the model, and writes one HTML page that needs no other file. `path` is replaced only
// once that is whole.
void write_report(const std::filesystem::path& path, const Model& model,
                  const ReportOptions& options = {});

}  // namespace quench
