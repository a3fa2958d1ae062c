#include "tune/timing_cache.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/file.h"
#include "plan/cache_folder.h"

namespace quench {
namespace {

using Json = nlohmann::json;

std::filesystem::path path_for(uint64_t key) {
  const std::filesystem::path folder = cache_folder("timings");
  return folder.empty() ? folder : folder / fmt::format("{:016x}.json", key);
}

}  // namespace

std::optional<std::vector<CandidateTiming>> read_timings(uint64_t key) {
  try {
    std::vector<CandidateTiming> timings;
    for (const Json& entry : Json::parse(map_file(path_for(key)).text())) {
      timings.push_back({entry.at("name"), {}});
      if (entry.contains("seconds")) timings.back().seconds = entry.at("seconds").get<double>();
    }
    return timings;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void write_timings(uint64_t key, std::span<const CandidateTiming> timings) {
  const std::filesystem::path path = path_for(key);
  if (path.empty()) return;
  Json list = Json::array();
  for (const CandidateTiming& timing : timings) {
    list.push_back({{"name", timing.name}});
    if (timing.seconds) list.back()["seconds"] = *timing.seconds;
  }
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  try {
    write_text_file(path, list.dump());
  } catch (const Error&) {
    return;
  }
}

}  // namespace quench
