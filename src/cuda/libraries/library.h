// NVIDIA's libraries are opened when first needed, so quench builds and runs without them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quench::cuda {

// Never closed: these libraries start threads and register exit handlers.
class Library {
 public:
  // `file` is a path, or a name for the system's loader to look up.
  static std::optional<Library> open(const std::string& file);

  const std::string& file() const { return file_; }

  // Fails if the library lacks the function.
  template <class Function>
  void find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(address_of(name));
  }

 private:
  Library(void* handle, std::string file) : handle_(handle), file_(std::move(file)) {}
  void* address_of(const char* name) const;

  void* handle_;
  std::string file_;
};

// A part of the CUDA toolkit.
struct Component {
  std::string_view title;
  // The file is lib<stem>.so.<major version>.
  std::string_view stem;
  // pip's package is nvidia-<package>, with -cu12 after it for CUDA 12.
  std::string_view package;
  // The start of the name of a library beside it that it opens by name alone, if there is one.
  std::string_view companion = {};
  // Its own major version, if that is not CUDA's. pip's package then ends in -cu13 for CUDA 13.
  int version = 0;
};

inline constexpr Component kCublas = {.title = "cuBLASLt", .stem = "cublasLt", .package = "cublas"};
inline constexpr Component kCudnn = {
    .title = "cuDNN", .stem = "cudnn", .package = "cudnn", .version = 9};

// Where toolkits and pip's packages may have put the component, most specific first.
std::vector<std::filesystem::path> folders_to_search(const Component& component);

// The newest of CUDA 13 and 12 that the driver can run, from the system's loader or those folders.
// If QUENCH_CUDA_PATH is set, only the folders that it lists are searched. The error says what to
// install.
Library open_component(const Component& component);

}  // namespace quench::cuda
