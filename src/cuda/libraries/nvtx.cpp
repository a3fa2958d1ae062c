#include "cuda/libraries/nvtx.h"

#include <cstdlib>

#include "base/fail.h"
#include "cuda/libraries/library.h"

namespace quench::cuda {
namespace {

Library open_nvtx() {
  std::vector<std::filesystem::path> folders = folders_to_search({.package = "nvtx"});
  // The system's loader.
  folders.emplace_back();
  for (const std::filesystem::path& folder : folders) {
    // CUDA 12.9 renamed it.
    for (const char* file : {"libnvtx3interop.so.1", "libnvToolsExt.so.1"}) {
      if (const std::optional<Library> library = Library::open(folder / file)) return *library;
    }
  }
  fail(ErrorCode::kUnsupported,
       "NVTX was not found\nit is optional: `pip install nvidia-nvtx` shows runs and steps in "
       "Nsight Systems");
}

std::optional<Marker> look_for_marker() {
  // Tools name themselves to NVTX here.
  if (std::getenv("NVTX_INJECTION64_PATH") == nullptr) return std::nullopt;
  try {
    const Library library = open_nvtx();
    Marker marker;
    library.find("nvtxRangePushA", marker.push);
    library.find("nvtxRangePop", marker.pop);
    return marker;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

const Marker* nvtx_marker() {
  static const std::optional<Marker> marker = look_for_marker();
  return marker ? &*marker : nullptr;
}

std::string find_nvtx() { return open_nvtx().file(); }

}  // namespace quench::cuda
