// Files that each hold one record, and folders of them.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "data/array_stream.h"

namespace quench::data {

// An .npy or .npz file, whatever its extension, or an ONNX tensor. Errors name the file.
Record read_record_file(const std::filesystem::path& path);
std::vector<ArrayStream> stream_record_file(const std::filesystem::path& path);

// The .npy, .npz and .pb files directly in `folder` that are not hidden, in natural order.
// Fails if there are none.
std::vector<std::filesystem::path> list_record_files(const std::filesystem::path& folder);

// Compares runs of digits by their value, so that "2.npy" comes before "10.npy".
bool naturally_before(std::string_view a, std::string_view b);

}  // namespace quench::data
