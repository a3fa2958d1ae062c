#include "base/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <new>

#include "base/fail.h"
#include "base/text.h"

namespace quench {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t find_memory_limit() {
  if (const char* setting = std::getenv("QUENCH_MEMORY_MB"); setting != nullptr && *setting != 0) {
    const std::string_view text = setting;
    uint32_t megabytes = 0;
    const auto [end, error] = std::from_chars(setting, setting + text.size(), megabytes);
    if (error != std::errc() || *end != 0 || megabytes == 0)
      fail(ErrorCode::kInvalidArgument, "QUENCH_MEMORY_MB is {}, not a positive number",
           quote(text));
    return size_t{megabytes} << 20;
  }
  struct sysinfo machine = {};
  if (sysinfo(&machine) != 0) return SIZE_MAX / 4;
  size_t memory = size_t{machine.totalram} * machine.mem_unit;
  // Version 2 of cgroups writes "max" for no limit.
  for (const char* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (size_t limit = 0; std::ifstream(file) >> limit) memory = std::min(memory, limit);
  }
  return memory + size_t{machine.totalswap} * machine.mem_unit;
}

size_t memory_limit() {
  static const size_t limit = find_memory_limit();
  return limit;
}

std::byte* aligned_up(void* start, size_t alignment) {
  return static_cast<std::byte*>(start) + (0 - reinterpret_cast<uintptr_t>(start)) % alignment;
}

// Mapped pages come zeroed and go back to the system when freed, which malloc does not promise.
std::shared_ptr<std::byte> map_pages(size_t bytes) {
  static std::atomic<size_t> mapped = 0;
  const size_t limit = memory_limit();
  if (bytes > limit) throw std::bad_alloc();
  const size_t length = bytes + kHugePage;
  // The system promises more than it has, and kills the process that takes it at its word.
  void* start = (mapped += bytes) > limit ? MAP_FAILED
                                          : mmap(nullptr, length, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    mapped -= bytes;
    throw std::bad_alloc();
  }
  std::byte* aligned = aligned_up(start, kHugePage);
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return {aligned, [start, length, bytes](std::byte*) {
            munmap(start, length);
            mapped -= bytes;
          }};
}

// Aligned by hand. For an aligned block, glibc looks for a larger one and trims it, so it does not
// reuse a freed block of the same size: a stream of equal batches would grow the heap by megabytes.
std::shared_ptr<std::byte> from_heap(size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  // Spare bytes would hide overruns.
  auto* data = static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kAlignment}));
  return {data, [](std::byte* block) { ::operator delete(block, std::align_val_t{kAlignment}); }};
#else
  void* start = ::operator new(bytes + kAlignment);
  return {aligned_up(start, kAlignment), [start](std::byte*) { ::operator delete(start); }};
#endif
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  if (bytes >= kHugePage) return map_pages(bytes);
  std::shared_ptr<std::byte> memory = from_heap(bytes);
  std::memset(memory.get(), 0, bytes);
  return memory;
}

}  // namespace quench
