#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/fail.h"

namespace quench {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_on(std::string_view verb, const fs::path& path, int number = errno) {
  fail(ErrorCode::kIo, "cannot {} \"{}\": {}", verb, path.string(),
       std::generic_category().message(number));
}

// Renaming over a symbolic link would replace the link, and over a device the device.
fs::path replaceable_target(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (!fs::exists(status)) return path;
  if (fs::is_directory(status)) fail_on("write", path, EISDIR);
  if (!fs::is_regular_file(status)) {
    fail(ErrorCode::kIo, "cannot write \"{}\": it is not a regular file", path.string());
  }
  return fs::is_symlink(path, ignored) ? fs::weakly_canonical(path, ignored) : path;
}

}  // namespace

SharedBytes map_file(const fs::path& path) {
  // O_NONBLOCK: opening a pipe that nobody writes would otherwise wait for ever.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_on("read", path);
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &descriptor, [](const int* opened) { close(*opened); });
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) fail_on("read", path);
  if (S_ISDIR(status.st_mode)) fail_on("read", path, EISDIR);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::kIo, "cannot read \"{}\": it is not a regular file", path.string());
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) fail_on("map", path);
  return {{static_cast<const std::byte*>(data), size},
          std::shared_ptr<void>(data, [size](void* mapped) { munmap(mapped, size); })};
}

void check_writable(const fs::path& path) { const AtomicFile trial(path); }

AtomicFile::AtomicFile(const fs::path& path) : path_(replaceable_target(path)) {
  if (!path_.has_filename()) fail_on("write", path, path.empty() ? ENOENT : EISDIR);
  temporary_ = path_.parent_path() / fmt::format(".quench-{:08x}.tmp", std::random_device()());
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_on("write", path);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_on("write", path_);
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail_on("write", path_);
  }
  temporary_.clear();
}

void write_text_file(const fs::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace quench
