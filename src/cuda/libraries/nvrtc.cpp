#include "cuda/libraries/nvrtc.h"

#include <vector>

#include "base/fail.h"
#include "cuda/embedded.h"
#include "cuda/libraries/library.h"

namespace quench::cuda {
namespace {

constexpr Status kInvalidOption = 5;
// Earlier ones lack wgmma of u8 by i8.
constexpr int kOldestFullVersion = 12040;

struct Nvrtc {
  Status (*version)(int* major, int* minor);
  const char* (*error_text)(Status);
  Status (*create)(Handle*, const char* text, const char* name, int headers,
                   const char* const* header_texts, const char* const* header_names);
  Status (*destroy)(Handle*);
  Status (*compile)(Handle, int count, const char* const* flags);
  Status (*log_size)(Handle, size_t*);
  Status (*log)(Handle, char*);
  Status (*cubin_size)(Handle, size_t*);
  Status (*cubin)(Handle, char*);
};

Nvrtc open_nvrtc() {
  const Library library = open_component({.title = "NVIDIA's compiler NVRTC",
                                          .stem = "nvrtc",
                                          .package = "cuda-nvrtc",
                                          .companion = "libnvrtc-builtins.so."});
  Nvrtc api = {};
  library.find("nvrtcVersion", api.version);
  library.find("nvrtcGetErrorString", api.error_text);
  library.find("nvrtcCreateProgram", api.create);
  library.find("nvrtcDestroyProgram", api.destroy);
  library.find("nvrtcCompileProgram", api.compile);
  library.find("nvrtcGetProgramLogSize", api.log_size);
  library.find("nvrtcGetProgramLog", api.log);
  library.find("nvrtcGetCUBINSize", api.cubin_size);
  library.find("nvrtcGetCUBIN", api.cubin);
  return api;
}

const Nvrtc& nvrtc() {
  static const Nvrtc api = open_nvrtc();
  return api;
}

void check_nvrtc(Status status) {
  if (status != 0) fail(ErrorCode::kInternal, "NVRTC failed: {}", nvrtc().error_text(status));
}

std::string read(Handle program, Status (*get_size)(Handle, size_t*),
                 Status (*get)(Handle, char*)) {
  size_t size = 0;
  check_nvrtc(get_size(program, &size));
  std::string bytes(size, '\0');
  check_nvrtc(get(program, bytes.data()));
  return bytes;
}

}  // namespace

int nvrtc_version() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtc().version(&major, &minor));
  return 1000 * major + 10 * minor;
}

Cubin run_nvrtc(const Source& source, std::span<const std::string> flags) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedFile& file : kernel_files()) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  Handle program = nullptr;
  check_nvrtc(nvrtc().create(&program, source.text.c_str(), "generated.cu", names.size(),
                             texts.data(), names.data()));
  const std::unique_ptr<Handle, Status (*)(Handle*)> owner(&program, nvrtc().destroy);

  std::vector<const char*> options;
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  const Status status = nvrtc().compile(program, options.size(), options.data());
  std::string log = read(program, nvrtc().log_size, nvrtc().log);
  std::erase(log, '\0');
  if (status == kInvalidOption || (status != 0 && nvrtc_version() < kOldestFullVersion)) {
    fail(ErrorCode::kUnsupported,
         "NVRTC {}.{} cannot compile this kernel for this GPU; install a newer one\n{}",
         nvrtc_version() / 1000, nvrtc_version() % 1000 / 10, log);
  }
  if (status != 0) {
    fail(ErrorCode::kInternal, "the kernel {} did not compile: {}\n{}", source.entry,
         nvrtc().error_text(status), log);
  }
  return {source.entry, read(program, nvrtc().cubin_size, nvrtc().cubin), std::move(log)};
}

}  // namespace quench::cuda
