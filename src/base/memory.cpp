#include "base/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace quench {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

std::byte* aligned_up(void* start, size_t alignment) {
  return static_cast<std::byte*>(start) + (0 - reinterpret_cast<uintptr_t>(start)) % alignment;
}

// Mapped pages come zeroed and go back to the system when freed, which malloc does not promise.
std::shared_ptr<std::byte> map_pages(size_t bytes) {
  const size_t length = bytes + kHugePage;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  std::byte* aligned = aligned_up(start, kHugePage);
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return {aligned, [start, length](std::byte*) { munmap(start, length); }};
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
