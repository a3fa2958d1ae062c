#include "api/dump.h"

#include "api/tuning.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "ir/text.h"

namespace quench {

Dump::Dump(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (folder_.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error)
    fail(ErrorCode::kIo, "cannot make the folder {}: {}", quote(folder_.string()), error.message());
}

PassObserver Dump::observer() {
  if (folder_.empty()) return {};
  return [this](std::string_view pass, const Graph& graph, const RewriteLog& log) {
    write_text_file(folder_ / fmt::format("{:02}-{}.txt", passes_++, pass), print(graph).text);
    for (const std::string& line : log) rewrites_ += line + "\n";
    write_text_file(folder_ / "rewrites.txt", rewrites_);
  };
}

void Dump::write_kernels(const Model& model) const {
  if (folder_.empty() || !model.state().plan.accelerator) return;
  const Dump inner(folder_ / "kernels");
  int number = 0;
  for (const KernelImage& kernel : kernels_to_store(model)) {
    write_text_file(inner.folder_ / fmt::format("{:03}.cu", number), kernel.source);
    write_text_file(inner.folder_ / fmt::format("{:03}.log", number++), kernel.log);
  }
}

void Dump::write_tuning(std::span<const TuningTable> tables) const {
  if (folder_.empty()) return;
  write_text_file(folder_ / "tuning.txt",
                  join(tables, "\n", [](const TuningTable& table) { return to_string(table); }));
}

}  // namespace quench
