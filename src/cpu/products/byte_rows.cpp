#include "cpu/products/byte_rows.h"

#include <cstring>

#include "base/checked.h"
#include "ir/chain_bounds.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace quench::cpu {
namespace {

// Runs are copied in pieces of this many bytes, or of a multiple.
constexpr int64_t kLeastPiece = 16;

}  // namespace

Geometry ByteRows::geometry_of(const Anchor& anchor, const Bindings& bindings) {
  if (const auto* conv = std::get_if<Conv>(&anchor.op))
    return Geometry::of(anchor, conv->sliding, bindings);
  Geometry geometry = {.positions = {anchor.operands[0], bindings}};
  geometry.channels = geometry.positions.columns();
  geometry.axes[kWidth].size = geometry.axes[kWidth].outputs = geometry.positions.rows();
  return geometry;
}

ByteRows::ByteRows(const Anchor& anchor, const Geometry& geometry, const Box& largest,
                   int64_t padded_depth, int64_t read_unit, Isa isa)
    : source_(geometry.positions),
      zero_point_(static_cast<std::byte>(zero_point_of(anchor))),
      group_bytes_(geometry.channels / groups_of(anchor) * source_.width()),
      depth_(geometry.taps() * group_bytes_),
      stride_(padded_depth),
      needs_filling_(round_up(padded_depth, read_unit) != depth_),
      has_avx512_(includes(isa, Isa::kAvx512)),
      rows_bytes_(round_up(checked_multiply(largest.rows, stride_), kChainSpan) + 2 * kChainSpan) {
  if (!is_any<Conv>(anchor.op) || depth_ == 0) return;
  // Only a copy has room for a piece that reaches beyond its run.
  const bool is_in_place =
      !geometry.is_padded() && geometry.channel_step == 1 && group_bytes_ >= kLeastPiece;
  patches_.emplace(geometry, largest.count,
                   is_in_place ? Patches::Form::kInPlace : Patches::Form::kInterleaved,
                   zero_point_);
  list_offsets(geometry, largest);
}

void ByteRows::list_offsets(const Geometry& geometry, const Box& largest) {
  const int64_t width = source_.width();
  const bool joins_taps = patches_->tap_step(kWidth) * width == group_bytes_;
  run_ = group_bytes_ * (joins_taps ? geometry.axes[kWidth].kernel : 1);
  window_offsets_ = run_offsets_ = {0};
  for (int i = 0; i < kAxes; ++i) {
    add_axis(window_offsets_, largest.count[i], patches_->output_step(i) * width);
    if (i != kWidth || !joins_taps)
      add_axis(run_offsets_, geometry.axes[i].kernel, patches_->tap_step(i) * width);
  }
}

const std::byte* ByteRows::prepare(const Launch& launch, const Box& box, std::byte* scratch) const {
  return patches_ ? patches_->fetch_bytes(launch, box, scratch + rows_bytes_) : nullptr;
}

Rows ByteRows::rows(const Launch& launch, const Box& box, std::pair<int64_t, int64_t> part,
                    const std::byte* prepared, int64_t group, std::byte* scratch) const {
  const Block block = {box.first_row + part.first, part.second, 0, depth_ / source_.width()};
  const Rows copy = {scratch, stride_};
  if (patches_) {
    const std::byte* origin = prepared + group * group_bytes_;
    const std::span windows = std::span(window_offsets_).subspan(part.first, part.second);
    has_avx512_               ? gather_lines(origin, windows, copy)
    : run_ >= 4 * kLeastPiece ? gather<4 * kLeastPiece>(origin, windows, copy)
                              : gather<kLeastPiece>(origin, windows, copy);
  } else if (!needs_filling_) {
    return depth_ > 0 ? source_.fetch(launch.inputs, block, scratch) : copy;
  } else {
    // What fills a row meets weights of zero. As the zero point, it adds nothing to a norm either.
    if (stride_ > depth_) std::fill_n(scratch, block.rows * stride_, zero_point_);
    source_.copy(launch.inputs, block, copy);
  }
  return copy;
}

// A run's last piece overlaps the one before; or, if it is the only one, what is written next.
template <int64_t kPiece>
void ByteRows::gather(const std::byte* origin, std::span<const int64_t> windows, Rows to) const {
  const int64_t run = run_;
  const int64_t last = std::max<int64_t>(run - kPiece, 0);
  const std::span<const int64_t> offsets = run_offsets_;
  std::array<std::byte, kLeastPiece> filling;
  filling.fill(zero_point_);
  for (int64_t i = 0; i < std::ssize(windows); ++i) {
    const std::byte* window = origin + windows[i];
    std::byte* out = to.row(i);
    for (const int64_t offset : offsets) {
      for (int64_t done = 0; done < last; done += kPiece)
        std::memcpy(out + done, window + offset + done, kPiece);
      std::memcpy(out + last, window + offset + last, kPiece);
      out += run;
    }
    for (; out < to.row(i + 1); out += kLeastPiece) std::memcpy(out, filling.data(), kLeastPiece);
  }
}

#if defined(__x86_64__)
// A store that reaches beyond its run is overwritten, or falls into the room behind the rows.
__attribute__((target("avx512f,avx512bw"))) void ByteRows::gather_lines(
    const std::byte* origin, std::span<const int64_t> windows, Rows to) const {
  constexpr int64_t kLine = sizeof(__m512i);
  const int64_t whole = run_ / kLine * kLine;
  const int64_t rest = run_ - whole;
  const __mmask64 in_rest = (uint64_t{1} << rest) - 1;
  const __m512i filling = _mm512_set1_epi8(static_cast<char>(zero_point_));
  const std::span<const int64_t> offsets = run_offsets_;
  for (const int64_t window : windows) {
    std::byte* out = to.data;
    to.data += to.stride;
    for (const int64_t offset : offsets) {
      const std::byte* run = origin + window + offset;
      for (int64_t done = 0; done < whole; done += kLine)
        _mm512_storeu_si512(out + done, _mm512_loadu_si512(run + done));
      if (rest > 0) _mm512_storeu_si512(out + whole, _mm512_maskz_loadu_epi8(in_rest, run + whole));
      out += whole + rest;
    }
    for (; out < to.data; out += kLine) _mm512_storeu_si512(out, filling);
  }
}
#else
void ByteRows::gather_lines(const std::byte* origin, std::span<const int64_t> windows,
                            Rows to) const {
  gather<kLeastPiece>(origin, windows, to);
}
#endif

}  // namespace quench::cpu
