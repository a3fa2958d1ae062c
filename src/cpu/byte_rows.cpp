#include "cpu/byte_rows.h"

#include <cstring>

#include "base/checked.h"
#include "ir/chain_bounds.h"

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
                   int64_t padded_depth, int64_t read_unit)
    : source_(geometry.positions),
      zero_point_(static_cast<std::byte>(zero_point_of(anchor))),
      group_channels_(geometry.channels / groups_of(anchor)),
      depth_(geometry.taps() * group_channels_),
      stride_(padded_depth),
      needs_filling_(round_up(padded_depth, read_unit) != depth_),
      rows_bytes_(round_up(checked_multiply(largest.rows, stride_), kChainSpan) + 2 * kChainSpan) {
  if (!is_any<Conv>(anchor.op) || depth_ == 0) return;
  // Only a copy has room for a piece that reaches beyond its run.
  const bool is_in_place =
      !geometry.is_padded() && geometry.channel_step == 1 && group_channels_ >= kLeastPiece;
  patches_.emplace(geometry, largest.count,
                   is_in_place ? Patches::Form::kInPlace : Patches::Form::kInterleaved,
                   zero_point_);
  list_offsets(geometry, largest);
}

void ByteRows::list_offsets(const Geometry& geometry, const Box& largest) {
  const bool joins_taps = patches_->tap_step(kWidth) == group_channels_;
  run_ = group_channels_ * (joins_taps ? geometry.axes[kWidth].kernel : 1);
  window_offsets_ = run_offsets_ = {0};
  for (int i = 0; i < kAxes; ++i) {
    add_axis(window_offsets_, largest.count[i], patches_->output_step(i));
    if (i != kWidth || !joins_taps)
      add_axis(run_offsets_, geometry.axes[i].kernel, patches_->tap_step(i));
  }
}

const std::byte* ByteRows::prepare(const Launch& launch, const Box& box, std::byte* scratch) const {
  return patches_ ? patches_->fetch_bytes(launch, box, scratch + rows_bytes_) : nullptr;
}

Rows ByteRows::rows(const Launch& launch, const Box& box, const std::byte* prepared, int64_t group,
                    std::byte* scratch) const {
  const Block block = {box.first_row, box.rows, 0, depth_};
  const Rows copy = {scratch, stride_};
  if (patches_) {
    const std::byte* origin = prepared + group * group_channels_;
    run_ >= 4 * kLeastPiece ? gather<4 * kLeastPiece>(origin, box.rows, copy)
                            : gather<kLeastPiece>(origin, box.rows, copy);
  } else if (!needs_filling_) {
    return depth_ > 0 ? source_.fetch(launch.inputs, block, scratch) : copy;
  } else {
    // What fills a row meets weights of zero. As the zero point, it adds nothing to a norm either.
    if (stride_ > depth_) std::fill_n(scratch, box.rows * stride_, zero_point_);
    source_.copy(launch.inputs, block, copy);
  }
  return copy;
}

// A run's last piece overlaps the one before; or, if it is the only one, what is written next.
template <int64_t kPiece>
void ByteRows::gather(const std::byte* origin, int64_t rows, Rows to) const {
  const int64_t run = run_;
  const int64_t last = std::max<int64_t>(run - kPiece, 0);
  const std::span<const int64_t> offsets = run_offsets_;
  std::array<std::byte, kLeastPiece> filling;
  filling.fill(zero_point_);
  for (int64_t i = 0; i < rows; ++i) {
    const std::byte* window = origin + window_offsets_[i];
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

}  // namespace quench::cpu
