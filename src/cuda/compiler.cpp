#include "cuda/compiler.h"

#include <algorithm>
#include <exception>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "cuda/embedded.h"
#include "cuda/nvrtc.h"

namespace quench::cuda {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> flags_for(int architecture) {
  // wgmma is only in the variant of sm_90 that later GPUs cannot run.
  std::vector<std::string> flags = {
      fmt::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : ""),
      "--std=c++20", "--device-as-default-execution-space", "--ptxas-options=--verbose",
      // "Declared but never referenced": what one configuration leaves unused, another needs.
      "--diag-suppress=177"};
  // NVRTC's own cache would start the driver, and keeps no log.
  if (nvrtc_version() >= 12090) flags.emplace_back("--no-cache");
  return flags;
}

uint64_t hash_of_templates() {
  std::string text;
  for (const EmbeddedFile& file : kernel_files()) text += file.text;
  return hash_text(text);
}

// Everything but the source that a cubin depends on.
uint64_t hash_of_setting(std::span<const std::string> flags) {
  std::string setting = fmt::format("{} {}", nvrtc_version(), hash_of_templates());
  for (const std::string& flag : flags) setting += "\n" + flag;
  return hash_text(setting);
}

// An entry is the checksum of the rest, the log, a zero byte and the image.
std::string checksum_of(std::string_view text) { return fmt::format("{:016x}", hash_text(text)); }

std::optional<Cubin> read_entry(const fs::path& path, const Source& source) {
  try {
    const SharedBytes file = map_file(path);
    const std::string_view rest = file.text().substr(std::min<size_t>(16, file.bytes.size()));
    const size_t end_of_log = rest.find('\0');
    if (!file.text().starts_with(checksum_of(rest)) || end_of_log == std::string_view::npos) {
      return std::nullopt;
    }
    return Cubin{source.entry, std::string(rest.substr(end_of_log + 1)),
                 std::string(rest.substr(0, end_of_log))};
  } catch (const Error&) {
    return std::nullopt;
  }
}

// False if it could not, as in a read-only home.
bool write_entry(const fs::path& path, const Cubin& cubin) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const std::string rest = cubin.log + '\0' + cubin.image;
  try {
    write_text_file(path, checksum_of(rest) + rest);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

uint64_t key_of(const Source& source, int architecture) {
  static const uint64_t templates = hash_of_templates();
  return hash_bytes(std::as_bytes(std::span(source.text)), templates + architecture);
}

std::vector<Cubin> compile(std::span<const Source> sources, const CompilerOptions& options) {
  const std::vector<std::string> flags = flags_for(options.architecture);
  const uint64_t setting = hash_of_setting(flags);
  const Stopwatch stopwatch;
  const auto compile_one = [&](const Source& source) {
    const bool is_late = stopwatch.seconds() > options.seconds;
    if (options.cache.empty()) return is_late ? Cubin() : run_nvrtc(source, flags);
    const fs::path path = options.cache / fmt::format("{}-{:016x}-{}", source.entry, setting,
                                                      checksum_of(source.text));
    if (std::optional<Cubin> cached = read_entry(path, source)) return *std::move(cached);
    if (is_late) return Cubin();
    Cubin cubin = run_nvrtc(source, flags);
    write_entry(path, cubin);
    return cubin;
  };

  std::map<std::string_view, size_t> first_with_text;
  for (size_t i = 0; i < sources.size(); ++i) first_with_text.emplace(sources[i].text, i);
  std::vector<Cubin> cubins(sources.size());
  std::vector<std::exception_ptr> errors(sources.size());
  const int threads = options.threads > 0 ? options.threads : available_threads();
  ThreadPool pool(std::clamp<int>(first_with_text.size(), 1, threads));
  pool.parallel_for(sources.size(), [&](int64_t i, int /*thread*/) {
    try {
      if (first_with_text.at(sources[i].text) == static_cast<size_t>(i)) {
        cubins[i] = compile_one(sources[i]);
      }
    } catch (...) {
      errors[i] = std::current_exception();
    }
  });
  for (size_t i = 0; i < sources.size(); ++i) {
    if (errors[i]) std::rethrow_exception(errors[i]);
    cubins[i] = cubins[first_with_text.at(sources[i].text)];
    cubins[i].entry = sources[i].entry;
  }
  return cubins;
}

std::string performance_warnings(const Cubin& cubin) {
  std::string warnings;
  std::istringstream log(cubin.log);
  for (std::string line; std::getline(log, line);) {
    const auto has = [&](std::string_view words) { return line.find(words) != std::string::npos; };
    const bool uses_local_memory = has("bytes stack frame") && !has(" 0 bytes stack frame");
    if (uses_local_memory || has("Performance Loss")) warnings += line + "\n";
  }
  return warnings;
}

}  // namespace quench::cuda
