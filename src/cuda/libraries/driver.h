// The part of NVIDIA's driver API that quench uses, declared here so that no toolkit is needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "cuda/kernels/parameters.cuh"

namespace quench::cuda {

// 0 is success.
using Status = int;
// A context, stream, event, graph, module or function.
using Handle = void*;

struct LaunchAttribute {
  static constexpr int kClusterSize = 4;
  static constexpr int kOverlapsEarlierKernel = 6;
  int id = 0;
  alignas(8) unsigned values[16] = {};
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// CUDA_MEMCPY2D, within the device's memory.
struct RunCopy {
  struct Side {
    size_t origin[2] = {};
    int memory_type = 2;
    void* host = nullptr;
    Address device = 0;
    Handle array = nullptr;
    size_t pitch = 0;
  };
  Side from;
  Side to;
  size_t bytes = 0;
  size_t count = 0;
};

// driver.cpp gives each one's name in the library.
struct Driver {
  Status (*error_name)(Status, const char**);
  Status (*error_text)(Status, const char**);

  Status (*device_count)(int*);
  Status (*device_at)(int* device, int ordinal);
  Status (*device_name)(char*, int length, int device);
  Status (*device_attribute)(int*, int attribute, int device);
  Status (*retain_context)(Handle*, int device);
  Status (*release_context)(int device);
  Status (*push_context)(Handle);
  Status (*pop_context)(Handle*);

  Status (*memory_info)(size_t* free, size_t* total);
  Status (*allocate)(Address*, size_t);
  Status (*free)(Address);
  Status (*allocate_pinned)(Handle*, size_t, unsigned flags);
  Status (*free_pinned)(Handle);
  Status (*pointer_attribute)(void*, int attribute, Address);
  Status (*copy)(Address to, Address from, size_t, Handle stream);
  Status (*copy_runs)(const RunCopy*, Handle stream);
  Status (*upload)(Address, const void*, size_t, Handle stream);
  Status (*download)(void*, Address, size_t, Handle stream);
  Status (*fill)(Address, unsigned char, size_t, Handle stream);

  Status (*create_stream)(Handle*, unsigned flags);
  Status (*destroy_stream)(Handle);
  Status (*synchronize_stream)(Handle);
  Status (*await_event)(Handle stream, Handle event, unsigned flags);

  Status (*create_event)(Handle*, unsigned flags);
  Status (*destroy_event)(Handle);
  Status (*record_event)(Handle, Handle stream);
  Status (*synchronize_event)(Handle);
  Status (*elapsed_milliseconds)(float*, Handle start, Handle end);

  Status (*begin_capture)(Handle stream, int mode);
  Status (*end_capture)(Handle stream, Handle* graph);
  Status (*destroy_graph)(Handle);
  Status (*instantiate_graph)(Handle* executable, Handle graph, unsigned long long flags);
  Status (*destroy_executable)(Handle);
  Status (*launch_graph)(Handle executable, Handle stream);

  Status (*load_module)(Handle*, const void* image);
  Status (*unload_module)(Handle);
  Status (*find_function)(Handle*, Handle module, const char* name);
  Status (*function_attribute)(int*, int attribute, Handle function);
  Status (*set_function_attribute)(Handle function, int attribute, int value);
  Status (*launch)(const LaunchConfig*, Handle function, void** parameters, void** extra);

  Status (*encode_tensor_map)(TensorMap*, int element, uint32_t rank, Address,
                              const uint64_t* sizes, const uint64_t* strides, const uint32_t* box,
                              const uint32_t* steps, int interleave, int swizzle, int l2_promotion,
                              int fill);
  Status (*encode_im2col_map)(TensorMap*, int element, uint32_t rank, Address,
                              const uint64_t* sizes, const uint64_t* strides, const int* lower,
                              const int* upper, uint32_t channels, uint32_t positions,
                              const uint32_t* steps, int interleave, int swizzle, int l2_promotion,
                              int fill);
};

// The newest CUDA that the driver runs, as 1000 * major + 10 * minor; nothing without a driver.
std::optional<int> driver_version();

// Opens and starts the driver on first use. The error says what is missing.
const Driver& driver();

// Fails with "cannot <action>" and the driver's reason.
void check(Status status, std::string_view action);

}  // namespace quench::cuda
