#include "cuda/libraries/driver.h"

#include "base/fail.h"
#include "cuda/libraries/library.h"

namespace quench::cuda {
namespace {

constexpr const char* kFile = "libcuda.so.1";
constexpr Status kOutOfMemory = 2;

static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig) == 56);

Driver find_functions(const Library& library) {
  Driver api = {};
  library.find("cuGetErrorName", api.error_name);
  library.find("cuGetErrorString", api.error_text);
  library.find("cuDeviceGetCount", api.device_count);
  library.find("cuDeviceGet", api.device_at);
  library.find("cuDeviceGetName", api.device_name);
  library.find("cuDeviceGetAttribute", api.device_attribute);
  library.find("cuDevicePrimaryCtxRetain", api.retain_context);
  library.find("cuDevicePrimaryCtxRelease_v2", api.release_context);
  library.find("cuCtxPushCurrent_v2", api.push_context);
  library.find("cuCtxPopCurrent_v2", api.pop_context);
  library.find("cuMemGetInfo_v2", api.memory_info);
  library.find("cuMemAlloc_v2", api.allocate);
  library.find("cuMemFree_v2", api.free);
  library.find("cuMemHostAlloc", api.allocate_pinned);
  library.find("cuMemFreeHost", api.free_pinned);
  library.find("cuPointerGetAttribute", api.pointer_attribute);
  library.find("cuMemcpyDtoDAsync_v2", api.copy);
  library.find("cuMemcpy2DAsync_v2", api.copy_runs);
  library.find("cuMemcpyHtoDAsync_v2", api.upload);
  library.find("cuMemcpyDtoHAsync_v2", api.download);
  library.find("cuMemsetD8Async", api.fill);
  library.find("cuStreamCreate", api.create_stream);
  library.find("cuStreamDestroy_v2", api.destroy_stream);
  library.find("cuStreamSynchronize", api.synchronize_stream);
  library.find("cuStreamWaitEvent", api.await_event);
  library.find("cuEventCreate", api.create_event);
  library.find("cuEventDestroy_v2", api.destroy_event);
  library.find("cuEventRecord", api.record_event);
  library.find("cuEventSynchronize", api.synchronize_event);
  library.find("cuEventElapsedTime", api.elapsed_milliseconds);
  library.find("cuStreamBeginCapture_v2", api.begin_capture);
  library.find("cuStreamEndCapture", api.end_capture);
  library.find("cuGraphDestroy", api.destroy_graph);
  library.find("cuGraphInstantiateWithFlags", api.instantiate_graph);
  library.find("cuGraphExecDestroy", api.destroy_executable);
  library.find("cuGraphLaunch", api.launch_graph);
  library.find("cuModuleLoadData", api.load_module);
  library.find("cuModuleUnload", api.unload_module);
  library.find("cuModuleGetFunction", api.find_function);
  library.find("cuFuncGetAttribute", api.function_attribute);
  library.find("cuFuncSetAttribute", api.set_function_attribute);
  library.find("cuLaunchKernelEx", api.launch);
  library.find("cuTensorMapEncodeTiled", api.encode_tensor_map);
  library.find("cuTensorMapEncodeIm2col", api.encode_im2col_map);
  return api;
}

std::string describe(const Driver& api, Status status) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.error_name(status, &name) != 0 || api.error_text(status, &text) != 0) {
    return fmt::format("error {}", status);
  }
  return fmt::format("{} ({})", text, name);
}

Driver start_driver() {
  const std::optional<int> version = driver_version();
  if (!version) {
    fail(ErrorCode::kUnsupported,
         "NVIDIA's driver ({}) was not found\n"
         "install version 525 or later; in a container, also pass the GPU in (docker run --gpus "
         "all)",
         kFile);
  }
  if (*version < 12000) {
    fail(ErrorCode::kUnsupported,
         "NVIDIA's driver supports CUDA {}.{}, but quench needs CUDA 12\n"
         "install version 525 or later of the driver",
         *version / 1000, *version % 1000 / 10);
  }
  const Library library = *Library::open(kFile);
  const Driver api = find_functions(library);
  Status (*initialize)(unsigned flags) = nullptr;
  library.find("cuInit", initialize);
  if (const Status status = initialize(0); status != 0) {
    fail(ErrorCode::kUnsupported,
         "NVIDIA's driver did not start: {}\n"
         "check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it",
         describe(api, status));
  }
  return api;
}

}  // namespace

std::optional<int> driver_version() {
  const std::optional<Library> library = Library::open(kFile);
  if (!library) return std::nullopt;
  Status (*get_version)(int*) = nullptr;
  library->find("cuDriverGetVersion", get_version);
  int version = 0;
  if (get_version(&version) != 0) return std::nullopt;
  return version;
}

const Driver& driver() {
  static const Driver api = start_driver();
  return api;
}

void check(Status status, std::string_view action) {
  if (status == 0) return;
  if (status == kOutOfMemory) {
    fail(ErrorCode::kUnsupported,
         "cannot {}: {}\nuse smaller batches, or free the memory that other programs hold", action,
         describe(driver(), status));
  }
  fail(ErrorCode::kInternal, "cannot {}: {}", action, describe(driver(), status));
}

}  // namespace quench::cuda
