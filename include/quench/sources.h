// Keeping an output from replacing a file that it is made from. compile(), Model::save(),
// export_onnx() and Trace::write() do so for the files that they know of.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace quench {

// The model's own file, and those that hold its weights, as far as it can be read.
std::vector<std::filesystem::path> files_of_model(const std::filesystem::path& path);

// Fails if `output` is one of `inputs`, under any name.
void refuse_to_replace(std::span<const std::filesystem::path> inputs,
                       const std::filesystem::path& output);

}  // namespace quench
