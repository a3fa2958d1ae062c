#include "cuda/cubin_cache.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/hash.h"

namespace quench::cuda {
namespace {

std::string checksum_of(std::string_view text) { return fmt::format("{:016x}", hash_text(text)); }

}  // namespace

std::optional<Cubin> read_cached(const std::filesystem::path& path) {
  try {
    const SharedBytes file = map_file(path);
    const std::string_view rest = file.text().substr(std::min<size_t>(16, file.bytes.size()));
    const size_t end_of_log = rest.find('\0');
    if (!file.text().starts_with(checksum_of(rest)) || end_of_log == std::string_view::npos)
      return std::nullopt;
    return Cubin{"", std::string(rest.substr(end_of_log + 1)),
                 std::string(rest.substr(0, end_of_log))};
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_cached(const std::filesystem::path& path, const Cubin& cubin) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  const std::string rest = cubin.log + '\0' + cubin.image;
  try {
    write_text_file(path, checksum_of(rest) + rest);
  } catch (const Error&) {
    return;
  }
}

}  // namespace quench::cuda
