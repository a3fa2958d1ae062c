#include "support/allocations.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

int64_t quench::allocation_count() { return allocations; }

#if defined(__has_feature)
#define QUENCH_HAS_FEATURE(name) __has_feature(name)
#else
#define QUENCH_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || \
    QUENCH_HAS_FEATURE(address_sanitizer) || QUENCH_HAS_FEATURE(thread_sanitizer)

// These sanitizers have an operator new of their own, which calls this.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void __sanitizer_malloc_hook(const volatile void* /*block*/, size_t /*bytes*/) {
  ++allocations;
}

#else

// The library's other forms call these.
void* operator new(size_t bytes, std::align_val_t alignment) {
  ++allocations;
  void* block = nullptr;
  const size_t boundary = std::max(static_cast<size_t>(alignment), sizeof(void*));
  if (posix_memalign(&block, boundary, std::max<size_t>(bytes, 1)) != 0) throw std::bad_alloc();
  return block;
}
void* operator new(size_t bytes) {
  return operator new(bytes, std::align_val_t{__STDCPP_DEFAULT_NEW_ALIGNMENT__});
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }

#endif
