#include "cuda/compiler.h"

#include <algorithm>
#include <exception>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "base/hash.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "cuda/cubin_cache.h"
#include "cuda/embedded.h"
#include "cuda/libraries/nvrtc.h"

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
    const fs::path path = options.cache / fmt::format("{}-{:016x}-{:016x}", source.entry, setting,
                                                      hash_text(source.text));
    if (std::optional<Cubin> cached = read_cached(path)) return *std::move(cached);
    if (is_late) return Cubin();
    Cubin cubin = run_nvrtc(source, flags);
    write_cached(path, cubin);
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
