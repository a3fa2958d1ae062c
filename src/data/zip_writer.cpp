// The records are those of PKWARE's APPNOTE.TXT, section 4.3. Sizes and offsets always go in the
// zip64 fields, so that a large archive takes the same path through the code as a small one.
#include "data/zip_writer.h"

#include <zlib.h>

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "base/text.h"

namespace quench::data {
namespace {

constexpr uint16_t kVersion = 45;  // the first with zip64
constexpr uint16_t kNameIsUtf8 = 1 << 11;
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kPaddingField = 0xd935;  // as Android's zipalign uses
constexpr uint32_t kSeeZip64 = 0xffffffff;
// 1 January 1980, the earliest there is: equal arrays give equal files.
constexpr uint32_t kTimeAndDate = 0x00210000;

// The integers' bytes, least significant first.
template <class... Integers>
std::string pack(Integers... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  return bytes;
}

// The fields that an entry's own header and its line in the directory have in common.
std::string shared_fields(std::string_view name, uint32_t checksum, std::string_view extra) {
  return pack(kVersion, is_utf8(name) ? kNameIsUtf8 : uint16_t{0}, /*stored*/ uint16_t{0},
              kTimeAndDate, checksum, kSeeZip64, kSeeZip64, static_cast<uint16_t>(name.size()),
              static_cast<uint16_t>(extra.size()));
}

}  // namespace

void ZipWriter::add(std::string_view name,
                    std::initializer_list<std::span<const std::byte>> pieces) {
  if (name.size() > 0xffff || name.find('\0') != std::string_view::npos) {
    fail(ErrorCode::kUnsupported,
         "a name in an archive has at most 65535 bytes, none of them zero");
  }
  uint64_t size = 0;
  uint32_t checksum = 0;
  for (const std::span<const std::byte> piece : pieces) {
    if (piece.empty()) continue;  // zlib takes a null pointer as a request to start again
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
    size += piece.size();
  }

  constexpr size_t kFixedBytes = 30 + 20 + 6;  // the header, and its two extra fields
  const size_t padding = (0 - (position_ + kFixedBytes + name.size())) % kAlignment;
  std::string extra = pack(kZip64Field, uint16_t{16}, size, size, kPaddingField,
                           static_cast<uint16_t>(2 + padding), uint16_t{kAlignment});
  extra.append(padding, '\0');
  const std::string header =
      fmt::format("PK\x03\x04{}{}{}", shared_fields(name, checksum, extra), name, extra);
  file_.write(header);
  for (const std::span<const std::byte> piece : pieces) file_.write(piece);

  extra = pack(kZip64Field, uint16_t{24}, size, size, position_);
  directory_ +=
      fmt::format("PK\x01\x02{}{}{}{}{}", pack(kVersion), shared_fields(name, checksum, extra),
                  pack(/*comment*/ uint16_t{0}, /*disk*/ uint16_t{0},
                       /*attributes*/ uint16_t{0}, uint32_t{0}, /*offset*/ kSeeZip64),
                  name, extra);
  position_ += header.size() + size;
  ++entries_;
}

void ZipWriter::commit() {
  const uint64_t size = directory_.size();
  std::string end;
  // NumPy knows an empty archive by the plain end record at its very start.
  if (entries_ > 0) {
    end += "PK\x06\x06" + pack(/*bytes that follow*/ uint64_t{44}, kVersion, kVersion,
                               /*disks*/ uint64_t{0}, entries_, entries_, size, position_);
    end += "PK\x06\x07" + pack(/*disk*/ uint32_t{0}, position_ + size, /*disks*/ uint32_t{1});
  }
  const auto count = static_cast<uint16_t>(std::min<uint64_t>(entries_, 0xffff));
  const auto narrow = [](uint64_t value) {
    return static_cast<uint32_t>(std::min<uint64_t>(value, kSeeZip64));
  };
  end += "PK\x05\x06" + pack(/*disks*/ uint32_t{0}, count, count, narrow(size), narrow(position_),
                             /*comment*/ uint16_t{0});
  file_.write(directory_);
  file_.write(end);
  file_.commit();
}

}  // namespace quench::data
