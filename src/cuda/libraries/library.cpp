#include "cuda/libraries/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/fail.h"
#include "cuda/libraries/driver.h"

namespace quench::cuda {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPathVariable = "QUENCH_CUDA_PATH";

// The colon-separated folders in an environment variable.
std::vector<fs::path> folders_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  std::vector<fs::path> folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

std::vector<fs::path> entries_starting_with(const fs::path& folder, std::string_view start) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(start)) entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

// Those of the Python that runs us or that we were installed into, then of any other at hand.
std::vector<fs::path> python_package_folders() {
  std::error_code ignored;
  std::vector<fs::path> prefixes;
  const fs::path program = fs::read_symlink("/proc/self/exe", ignored);
  if (!program.empty()) prefixes.push_back(program.parent_path().parent_path());
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const fs::path& folder : folders_in(variable)) prefixes.push_back(folder);
  }
  for (const fs::path& folder : folders_in("PATH")) {
    // Libraries are never taken from wherever the program happens to be run.
    if (folder.is_absolute()) prefixes.push_back((folder / "..").lexically_normal());
  }
  for (const fs::path& home : folders_in("HOME")) prefixes.push_back(home / ".local");

  std::vector<fs::path> folders = folders_in("PYTHONPATH");
  for (const fs::path& prefix : prefixes) {
    for (const fs::path& python : entries_starting_with(prefix / "lib", "python3")) {
      folders.push_back(python / "site-packages");
      folders.push_back(python / "dist-packages");
    }
  }
  return folders;
}

std::optional<Library> open_in(const fs::path& folder, const std::string& file,
                               const Component& component) {
  std::optional<Library> library = Library::open(folder / file);
  if (library && !component.companion.empty()) {
    // Once it is loaded, the system's loader finds it by name.
    for (const fs::path& path : entries_starting_with(folder, component.companion)) {
      Library::open(path);
    }
  }
  return library;
}

}  // namespace

std::optional<Library> Library::open(const std::string& file) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  return Library(handle, file);
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) {
    fail(ErrorCode::kUnsupported, "{} has no function {}\nupdate it to CUDA 12 or later", file_,
         name);
  }
  return address;
}

std::vector<fs::path> folders_to_search(const Component& component) {
  if (std::getenv(kPathVariable) != nullptr) return folders_in(kPathVariable);
  std::vector<fs::path> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    for (const fs::path& root : folders_in(variable)) {
      folders.insert(folders.end(), {root / "lib64", root / "lib"});
    }
  }
  std::string package(component.package);
  std::ranges::replace(package, '-', '_');
  for (const fs::path& packages : python_package_folders()) {
    folders.insert(folders.end(),
                   {packages / "nvidia/cu13/lib", packages / "nvidia" / package / "lib"});
  }
  for (const fs::path& root : entries_starting_with("/usr/local", "cuda")) {
    folders.push_back(root / "lib64");
  }
  return folders;
}

Library open_component(const Component& component) {
  // Code from CUDA 13 does not load on a driver for 12.
  const int newest = std::clamp(driver_version().value_or(13000) / 1000, 12, 13);
  const bool confined = std::getenv(kPathVariable) != nullptr;
  const std::vector<fs::path> folders = folders_to_search(component);
  const auto file_for = [&](int major) {
    return fmt::format("lib{}.so.{}", component.stem,
                       component.version != 0 ? component.version : major);
  };
  for (int major = newest; major >= 12; --major) {
    const std::string file = file_for(major);
    std::optional<Library> library = confined ? std::nullopt : Library::open(file);
    for (const fs::path& folder : folders) {
      if (!library) library = open_in(folder, file, component);
    }
    if (library) return *library;
  }
  const std::string package = newest == 12 || component.version != 0
                                  ? fmt::format("nvidia-{}-cu{}", component.package, newest)
                                  : fmt::format("'nvidia-{}==13.*'", component.package);
  fail(ErrorCode::kUnsupported,
       "{} ({}) was not found{}\n"
       "install it with `pip install {}`, or set {} to the folder that holds it",
       component.title, file_for(newest),
       confined ? fmt::format(" in the folders that {} lists", kPathVariable) : "", package,
       kPathVariable);
}

}  // namespace quench::cuda
