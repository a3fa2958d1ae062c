#include "tune/timing_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/fail.h"
#include "base/text.h"

namespace quench {

TimingLock::TimingLock() {
  const char* path = std::getenv("QUENCH_CUDA_LOCK");
  if (path == nullptr || *path == '\0') return;
  descriptor_ = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    fail(ErrorCode::kIo, "cannot open {}, which QUENCH_CUDA_LOCK names: {}", quote(path),
         std::strerror(errno));
  }
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
}

TimingLock::~TimingLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace quench
