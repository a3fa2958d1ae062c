#include "quench/sources.h"

#include "base/fail.h"
#include "base/file.h"
#include "onnx/external_files.h"
#include "runtime/graph_file.h"
#include "runtime/model_file.h"

namespace quench {

namespace fs = std::filesystem;

std::vector<fs::path> files_of_model(const fs::path& path) {
  std::error_code ignored;
  const fs::path model = fs::absolute(path, ignored);
  std::vector<fs::path> files = {model};
  try {
    if (is_graph_file(model)) {
      for (const fs::path& file : fs::directory_iterator(tensors_folder(model), ignored))
        files.push_back(file);
    } else if (!is_model_file(model)) {
      for (const std::string& location : onnx::external_locations(map_file(model).text()))
        files.push_back(model.parent_path() / location);
    }
  } catch (const Error&) {
    // Whoever reads the model says what is wrong with it.
    return files;
  }
  return files;
}

void refuse_to_replace(std::span<const fs::path> inputs, const fs::path& output) {
  std::error_code ignored;
  for (const fs::path& input : inputs) {
    if (!fs::equivalent(input, output, ignored)) continue;
    fail(ErrorCode::kInvalidArgument, "the output \"{}\" is also an input; name another file",
         output.string());
  }
}

}  // namespace quench
