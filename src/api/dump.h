// What --dump writes, but for its log.
#pragma once

#include "quench/compile.h"
#include "runtime/graph_file.h"

namespace quench {

// With an empty path, writes nothing.
class Dump {
 public:
  explicit Dump(std::filesystem::path folder);

  // Empty if the folder's is.
  std::filesystem::path log_path() const {
    return folder_.empty() ? folder_ : folder_ / "log.jsonl";
  }

  // As NN-pass.txt.
  void write_graph(std::string_view pass, const Graph& graph);
  // The programs, the memory plan, the tuning tables and a GPU's kernels.
  void write_plan(const Model& model, std::span<const TuningTable> tables) const;

 private:
  void write_kernels(const Model& model) const;

  std::filesystem::path folder_;
  int passes_ = 0;
  GraphWriter graphs_;
};

}  // namespace quench
