#include "base/source_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <list>
#include <mutex>

namespace quench {
namespace {

constexpr size_t kLeastBytes = size_t{1} << 20;

// Giving back any other memory would erase it.
struct Sources {
  std::mutex mutex;
  std::list<SharedBytes> files;
};

// Shared, since a model may outlive the statics.
const std::shared_ptr<Sources>& sources() {
  static const auto all = std::make_shared<Sources>();
  return all;
}

}  // namespace

SharedBytes map_source(const std::filesystem::path& path) {
  SharedBytes file = map_file(path);
  if (file.bytes.size() < kLeastBytes) return file;
  std::unique_lock lock(sources()->mutex);
  const auto entry = sources()->files.insert(sources()->files.end(), file);
  lock.unlock();
  file.owner = std::shared_ptr<const void>(nullptr, [entry, all = sources()](const void*) {
    const std::scoped_lock erasing(all->mutex);
    all->files.erase(entry);
  });
  return file;
}

void release_pages(const Tensor& tensor) {
  if (tensor.byte_size() < kLeastBytes) return;
  const auto address = reinterpret_cast<uintptr_t>(tensor.data());
  const std::scoped_lock lock(sources()->mutex);
  for (const SharedBytes& file : sources()->files) {
    const size_t offset = address - reinterpret_cast<uintptr_t>(file.bytes.data());
    if (offset >= file.bytes.size()) continue;
    const size_t ahead = offset % sysconf(_SC_PAGESIZE);
    madvise(const_cast<std::byte*>(tensor.data() - ahead), ahead + tensor.byte_size(),
            MADV_DONTNEED);
  }
}

}  // namespace quench
