#include "data/zip_reader.h"

#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace quench::data {
namespace {

// Deflate spends at least two bits on a run of 258 bytes.
constexpr uint64_t kMostExpansion = 1032;

// What libzip reads from. Unlike its own buffer source, this one shows where it has read.
struct Cursor {
  SharedBytes archive;
  uint64_t position = 0;
  zip_error_t error = {};
  bool releases_pages = false;
};

zip_int64_t serve(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
  Cursor& cursor = *static_cast<Cursor*>(state);
  const std::span<const std::byte> bytes = cursor.archive.bytes;
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ:
      length = std::min<uint64_t>(length, bytes.size() - cursor.position);
      if (cursor.releases_pages) {
        copy_and_release(cursor.archive, cursor.position, {static_cast<std::byte*>(data), length});
      } else {
        std::memcpy(data, bytes.data() + cursor.position, length);
      }
      cursor.position += length;
      return static_cast<zip_int64_t>(length);
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t target = zip_source_seek_compute_offset(cursor.position, bytes.size(), data,
                                                                length, &cursor.error);
      if (target < 0) return -1;
      cursor.position = target;
      return 0;
    }
    case ZIP_SOURCE_TELL:
      return static_cast<zip_int64_t>(cursor.position);
    case ZIP_SOURCE_STAT:
      static_cast<zip_stat_t*>(data)->size = bytes.size();
      static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
      return zip_error_to_data(&cursor.error, data, length);
    default:  // opening, closing and freeing
      return 0;
  }
}

[[noreturn]] void fail_damaged(std::string_view cause) {
  fail(ErrorCode::kInvalidModel, "the archive is truncated or damaged ({})", cause);
}

zip_t* open_archive(Cursor& cursor) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = zip_source_function_create(serve, &cursor, &error);
  zip_t* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return archive;
  zip_source_free(source);
  const std::string cause = zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "its index is missing"
                                                                       : zip_error_strerror(&error);
  zip_error_fini(&error);
  fail_damaged(cause);
}

zip_stat_t describe(zip_t* archive, size_t index) {
  zip_stat_t entry;
  if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &entry) != 0) {
    fail_damaged(zip_strerror(archive));
  }
  return entry;
}

using File = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

File open_entry(zip_t* archive, size_t index) {
  const zip_stat_t entry = describe(archive, index);
  if (entry.encryption_method != ZIP_EM_NONE) fail(ErrorCode::kUnsupported, "it is encrypted");
  if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE) {
    fail(ErrorCode::kUnsupported,
         "it is compressed with zip method {}; save it with numpy.savez or savez_compressed",
         entry.comp_method);
  }
  if (entry.size / kMostExpansion > entry.comp_size) {
    fail_damaged(fmt::format("{} bytes cannot expand to {}", entry.comp_size, entry.size));
  }
  File file(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!file) fail_damaged(zip_strerror(archive));
  return file;
}

void read_exactly(zip_file_t* file, std::span<std::byte> rest) {
  while (!rest.empty()) {
    const zip_int64_t count = zip_fread(file, rest.data(), std::min<size_t>(rest.size(), 1 << 30));
    if (count < 0) fail_damaged(zip_file_strerror(file));
    if (count == 0) fail_damaged("an entry is shorter than the index says");
    rest = rest.subspan(count);
  }
}

// libzip has no call that gives an entry's offset, so read one byte and see where that came from.
// The checksum confirms the answer.
SharedBytes locate_stored(zip_file_t* file, const zip_stat_t& entry, const Cursor& cursor) {
  if (entry.size == 0) return {};
  std::byte first[1];
  read_exactly(file, first);
  const std::span<const std::byte> rest = cursor.archive.bytes.subspan(cursor.position - 1);
  if (entry.size > rest.size()) fail_damaged("an entry runs past the end");
  return {rest.first(entry.size), cursor.archive.owner};
}

SharedBytes inflate_entry(zip_file_t* file, const zip_stat_t& entry) {
  std::shared_ptr<std::byte> memory = allocate(entry.size);
  const std::span bytes(memory.get(), entry.size);
  read_exactly(file, bytes);
  return {bytes, std::move(memory)};
}

}  // namespace

struct ZipReader::State {
  Cursor cursor;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive = {nullptr, zip_discard};
};

ZipReader::ZipReader(SharedBytes archive) : state_(std::make_shared<State>()) {
  uint64_t unclaimed = archive.bytes.size();
  state_->cursor.archive = std::move(archive);
  state_->archive.reset(open_archive(state_->cursor));
  const zip_int64_t count = zip_get_num_entries(state_->archive.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    const zip_stat_t entry = describe(state_->archive.get(), index);
    // This also stops entries that overlap, by which a small archive could expand without limit.
    if (entry.comp_size > unclaimed) fail_damaged("its entries claim more bytes than it has");
    unclaimed -= entry.comp_size;
    names_.emplace_back(entry.name);
  }
}

ZipReader::~ZipReader() = default;

uint64_t ZipReader::size(size_t index) const { return describe(state_->archive.get(), index).size; }

ByteStream ZipReader::stream(size_t index) {
  struct Entry {
    std::shared_ptr<State> state;
    File file;
    uint64_t left = 0;
  };
  state_->cursor.releases_pages = true;
  const auto entry =
      std::make_shared<Entry>(Entry{state_, open_entry(state_->archive.get(), index), size(index)});
  return [entry](std::span<std::byte> bytes) {
    read_exactly(entry->file.get(), bytes);
    entry->left -= bytes.size();
    // libzip compares checksums when it meets the end.
    std::byte more[1];
    if (entry->left == 0 && zip_fread(entry->file.get(), more, 1) != 0)
      fail_damaged("a checksum is wrong");
  };
}

SharedBytes ZipReader::read(size_t index) {
  const zip_stat_t entry = describe(state_->archive.get(), index);
  const bool stored = entry.comp_method == ZIP_CM_STORE;
  const File file = open_entry(state_->archive.get(), index);
  SharedBytes content =
      stored ? locate_stored(file.get(), entry, state_->cursor) : inflate_entry(file.get(), entry);
  const auto* bytes = reinterpret_cast<const Bytef*>(content.bytes.data());
  if (crc32_z(0, bytes, content.bytes.size()) != entry.crc) fail_damaged("a checksum is wrong");
  return content;
}

}  // namespace quench::data
