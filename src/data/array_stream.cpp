#include "data/array_stream.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/checked.h"
#include "data/npy_header.h"

namespace quench::data {
namespace {

constexpr uint64_t kSmallestStream = 1 << 20;
constexpr size_t kLongestHeader = 4096;
// A multiple of any page size.
constexpr uint64_t kReleasedAtOnce = 2 << 20;

std::optional<NpyHeader> plain_header(const ByteStream& read, uint64_t size) {
  std::string start(kLongestHeader, 0);
  read(std::as_writable_bytes(std::span(start)));
  try {
    const NpyHeader header = parse_npy_header(start);
    const bool is_plain = !header.big_endian && !header.fortran_order && !header.shape.empty() &&
                          header.dtype != DType::kBool;
    const uint64_t bytes = element_count(header.shape) * size_of(header.dtype);
    return is_plain && bytes == size - header.data_offset ? std::optional(header) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

ArrayStream ArrayStream::of(const NamedTensor& array) {
  return {array.name, array.tensor.shape(),
          [tensor = array.tensor, position = int64_t{0}](int64_t count) mutable {
            position += count;
            return tensor.rank() == 0 ? tensor : tensor.rows(position - count, count);
          }};
}

std::optional<ArrayStream> stream_npy(const std::function<ByteStream()>& open, uint64_t size) {
  const std::optional<NpyHeader> header =
      size >= kSmallestStream ? plain_header(open(), size) : std::nullopt;
  if (!header) return std::nullopt;
  const ByteStream read = open();
  std::vector<std::byte> skipped(header->data_offset);
  read(skipped);
  return ArrayStream{"", header->shape,
                     [read, dtype = header->dtype, shape = header->shape](int64_t count) mutable {
                       shape[0] = count;
                       Tensor rows(dtype, shape);
                       read(rows.mutable_elements<std::byte>());
                       return rows;
                     }};
}

void copy_and_release(const SharedBytes& mapped, uint64_t position, std::span<std::byte> bytes) {
  std::ranges::copy(mapped.bytes.subspan(position, bytes.size()), bytes.begin());
  const uint64_t first = position / kReleasedAtOnce * kReleasedAtOnce;
  const uint64_t end = (position + bytes.size()) / kReleasedAtOnce * kReleasedAtOnce;
  if (end > first)
    madvise(const_cast<std::byte*>(mapped.bytes.data()) + first, end - first, MADV_DONTNEED);
}

}  // namespace quench::data
