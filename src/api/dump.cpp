#include "api/dump.h"

#include "api/tuning.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "plan/listing.h"
#include "runtime/sample_inputs.h"

namespace quench {

Dump::Dump(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (folder_.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error)
    fail(ErrorCode::kIo, "cannot make the folder {}: {}", quote(folder_.string()), error.message());
  // An earlier dump's graphs would pass for later passes of this one.
  for (const auto& entry : std::filesystem::directory_iterator(folder_, error)) {
    const std::string name = entry.path().filename().string();
    const bool is_named_so =
        name.ends_with(".txt") && name.find_first_not_of("0123456789") == 2 && name[2] == '-';
    if (is_named_so && entry.is_regular_file(error) && is_graph_file(entry.path()))
      std::filesystem::remove(entry.path(), error);
  }
}

void Dump::write_graph(std::string_view pass, const Graph& graph) {
  if (!folder_.empty())
    graphs_.write(folder_ / fmt::format("{:02}-{}.txt", passes_++, pass), graph);
}

void Dump::write_kernels(const Model& model) const {
  if (!model.state().plan.accelerator) return;
  const Dump inner(folder_ / "kernels");
  int number = 0;
  for (const KernelImage& kernel : kernels_to_store(model)) {
    write_text_file(inner.folder_ / fmt::format("{:03}.cu", number), kernel.source);
    write_text_file(inner.folder_ / fmt::format("{:03}.log", number++), kernel.log);
  }
}

void Dump::write_plan(const Model& model, std::span<const TuningTable> tables) const {
  if (folder_.empty()) return;
  const Model::State& state = model.state();
  write_text_file(folder_ / "programs.txt", list_programs(state.plan));
  write_text_file(folder_ / "memory.txt",
                  list_memory(state.plan, typical_sizes(state.plan.graph, state.example_sizes)));
  write_kernels(model);
  write_text_file(folder_ / "tuning.txt",
                  join(tables, "\n", [](const TuningTable& table) { return to_string(table); }));
}

}  // namespace quench
