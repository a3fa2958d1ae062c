// A libcuda.so.1 for machines with no GPU, whose kernels do nothing. Its memory is real, but the
// host faults on touching it, copies are checked against its bounds, and they are put off until the
// host waits. It writes a line for each notable call to the file that FAKE_CUDA_LOG names.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <vector>

namespace {

using Address = unsigned long long;
using Handle = void*;

struct RunCopy {
  struct Side {
    size_t x, y;
    int memory_type;
    void* host;
    Address device;
    Handle array;
    size_t pitch;
  };
  Side from, to;
  size_t bytes, count;
};

constexpr int kInvalid = 1;
constexpr int kOutOfMemory = 2;
constexpr int kNotWhileRecording = 900;

struct State {
  std::map<Address, std::vector<char>> memory;
  std::map<Address, std::vector<char>> pinned;
  std::vector<std::function<void()>> pending;
  // The launches of the graph that is being recorded.
  long* recording = nullptr;
  long launches = 0;
};

State& state() {
  static auto* const only = new State;
  return *only;
}

long setting(const char* name, long otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::strtol(value, nullptr, 10) : otherwise;
}

int note(const char* call) {
  if (const char* path = std::getenv("FAKE_CUDA_LOG"))
    std::ofstream(path, std::ios::app) << call << '\n';
  return 0;
}

char* find(std::map<Address, std::vector<char>>& blocks, Address address, size_t bytes) {
  auto block = blocks.upper_bound(address);
  if (block == blocks.begin()) return nullptr;
  --block;
  const size_t offset = address - block->first;
  return offset + bytes <= block->second.size() ? block->second.data() + offset : nullptr;
}

char* on_device(Address address, size_t bytes) { return find(state().memory, address, bytes); }

bool is_pinned(const void* host) {
  return find(state().pinned, reinterpret_cast<Address>(host), 1) != nullptr;
}

int finish() {
  if (state().recording != nullptr) return kNotWhileRecording;
  for (const auto& work : state().pending) work();
  state().pending.clear();
  return 0;
}

int later(bool is_valid, std::function<void()> work) {
  if (is_valid && state().recording == nullptr) state().pending.push_back(std::move(work));
  return is_valid ? 0 : kInvalid;
}

template <class T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

int make_counter(Handle* handle, long value = 0) { return give<Handle>(handle, new long(value)); }
long& counter(Handle handle) { return *static_cast<long*>(handle); }
int destroy_counter(Handle handle) {
  delete static_cast<long*>(handle);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter)
#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorName(int, const char** name) { return give<const char*>(name, "FAKE"); }
int cuGetErrorString(int status, const char** text) {
  return give<const char*>(text, status == kOutOfMemory ? "out of memory" : "a fault");
}

int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetName(char* name, int length, int) {
  std::strncpy(name, "Fake GPU", length);
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> h100 = {{16, 132}, {38, 50 << 20}, {75, 9}, {76, 0}, {97, 227 << 10}};
  return h100.contains(attribute) ? give(value, h100.at(attribute)) : kInvalid;
}
int cuDevicePrimaryCtxRetain(Handle* context, int) { return give<Handle>(context, &state()); }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxPushCurrent_v2(Handle) { return 0; }
int cuCtxPopCurrent_v2(Handle*) { return 0; }

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return give(free, *total = setting("FAKE_CUDA_BYTES", 1L << 32));
}
int cuMemAlloc_v2(Address* address, size_t bytes) {
  if (state().recording != nullptr) return kNotWhileRecording;
  if (bytes > static_cast<size_t>(setting("FAKE_CUDA_BYTES", 1L << 32))) return kOutOfMemory;
  *address = reinterpret_cast<Address>(
      mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  state().memory[*address].assign(bytes, 1);
  return note("allocate");
}
int cuMemFree_v2(Address address) {
  return finish() + (state().memory.erase(address) == 1 ? 0 : kInvalid);
}
int cuMemHostAlloc(Handle* host, size_t bytes, unsigned) {
  std::vector<char> block(bytes, -1);
  *host = block.data();
  state().pinned[reinterpret_cast<Address>(*host)] = std::move(block);
  return 0;
}
int cuMemFreeHost(Handle host) {
  return finish() + (state().pinned.erase(reinterpret_cast<Address>(host)) == 1 ? 0 : kInvalid);
}
int cuPointerGetAttribute(void*, int, Address address) {
  return on_device(address, 1) != nullptr ? 0 : kInvalid;
}

int cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t bytes, Handle) {
  char* place = on_device(to, bytes);
  const int status = later(place != nullptr, [=] { std::memcpy(place, from, bytes); });
  return status != 0 || is_pinned(from) ? status : finish();
}
int cuMemcpyDtoHAsync_v2(void* to, Address from, size_t bytes, Handle) {
  const char* place = on_device(from, bytes);
  const int status = later(place != nullptr, [=] { std::memcpy(to, place, bytes); });
  return status != 0 || is_pinned(to) ? status : finish();
}
int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Handle) {
  char* target = on_device(to, bytes);
  const char* source = on_device(from, bytes);
  return later(target != nullptr && source != nullptr, [=] { std::memcpy(target, source, bytes); });
}
int cuMemcpy2DAsync_v2(const RunCopy* copy, Handle stream) {
  int status = 0;
  for (size_t i = 0; i < copy->count && status == 0; ++i) {
    status = cuMemcpyDtoDAsync_v2(copy->to.device + i * copy->to.pitch,
                                  copy->from.device + i * copy->from.pitch, copy->bytes, stream);
  }
  return status;
}
int cuMemsetD8Async(Address to, unsigned char value, size_t bytes, Handle) {
  char* place = on_device(to, bytes);
  return later(place != nullptr, [=] { std::memset(place, value, bytes); });
}

int cuStreamCreate(Handle* stream, unsigned) { return make_counter(stream); }
int cuStreamDestroy_v2(Handle stream) { return destroy_counter(stream); }
int cuStreamSynchronize(Handle) { return finish(); }
int cuStreamWaitEvent(Handle, Handle, unsigned) { return 0; }

// Each launch takes a tenth of a millisecond.
int cuEventCreate(Handle* event, unsigned) { return make_counter(event); }
int cuEventDestroy_v2(Handle event) { return destroy_counter(event); }
int cuEventRecord(Handle event, Handle) { return give(&counter(event), state().launches); }
int cuEventSynchronize(Handle) { return finish(); }
int cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  *milliseconds = static_cast<float>(counter(end) - counter(start)) / 10;
  return note("time");
}

int cuStreamBeginCapture_v2(Handle, int) { return give(&state().recording, new long(0)); }
int cuStreamEndCapture(Handle, Handle* graph) {
  *graph = state().recording;
  state().recording = nullptr;
  return note("record");
}
int cuGraphDestroy(Handle graph) { return destroy_counter(graph); }
int cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long) {
  return make_counter(executable, counter(graph));
}
int cuGraphExecDestroy(Handle executable) { return destroy_counter(executable); }
int cuGraphLaunch(Handle executable, Handle) {
  state().launches += counter(executable);
  return note("replay");
}

int cuModuleLoadData(Handle* module, const void*) { return make_counter(module); }
int cuModuleUnload(Handle module) { return destroy_counter(module); }
int cuModuleGetFunction(Handle* function, Handle module, const char*) {
  return give(function, module);
}
int cuFuncGetAttribute(int* value, int, Handle) { return give(value, 0); }
int cuFuncSetAttribute(Handle, int, int) { return 0; }
int cuLaunchKernelEx(const void*, Handle, void**, void**) {
  ++(state().recording != nullptr ? *state().recording : state().launches);
  return state().recording != nullptr ? 0 : note("launch");
}
int cuTensorMapEncodeTiled() { return 0; }
int cuTensorMapEncodeIm2col() { return 0; }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
