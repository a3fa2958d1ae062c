#include "base/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace quench {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// Mapped pages come zeroed and go back to the system when freed, which malloc does not promise.
std::shared_ptr<std::byte> map_pages(size_t bytes) {
  const size_t length = bytes + kHugePage;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  std::byte* aligned =
      static_cast<std::byte*>(start) + (0 - reinterpret_cast<uintptr_t>(start)) % kHugePage;
#ifdef MADV_HUGEPAGE
  madvise(aligned, bytes, MADV_HUGEPAGE);
#endif
  return {aligned, [start, length](std::byte*) { munmap(start, length); }};
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  if (bytes >= kHugePage) return map_pages(bytes);
  auto* data = static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kAlignment}));
  std::memset(data, 0, bytes);
  return {data, [](std::byte* block) { ::operator delete(block, std::align_val_t{kAlignment}); }};
}

}  // namespace quench
