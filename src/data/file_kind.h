// Telling what a file is from its first bytes.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace quench::data {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

bool is_npy(std::string_view content);
bool is_zip(std::string_view content);

// Whether the start of `content` is free of the control characters that text does not have.
bool is_text(std::string_view content);

// Fails if `content` is empty, or is something that people mistake for data. Says what to do.
void refuse_common_mistakes(std::string_view content);

// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

}  // namespace quench::data
