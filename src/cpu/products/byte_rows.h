// The left matrix of a product or convolution of bytes or of bf16, a box of rows at a time. Sizes
// along a row count bytes.
//
// Unlike floats, a convolution's windows are gathered into rows: a byte is copied in a hundredth of
// the time that it takes to multiply it by 64 columns, and then every microkernel can read it.
#pragma once

#include "cpu/isa.h"
#include "cpu/windows/patches.h"

namespace quench::cpu {

class ByteRows {
 public:
  // The rows of a MatMul, along one axis, or the windows of a Conv.
  static Geometry geometry_of(const Anchor& anchor, const Bindings& bindings);

  // Rows are filled up to `padded_depth`, and can be read on to a multiple of `read_unit`, which is
  // a span at most.
  ByteRows(const Anchor& anchor, const Geometry& geometry, const Box& largest, int64_t padded_depth,
           int64_t read_unit, Isa isa);

  size_t scratch_bytes() const { return rows_bytes_ + (patches_ ? patches_->scratch_bytes() : 0); }

  // What rows() needs for this box, whichever the group.
  const std::byte* prepare(const Launch& launch, const Box& box, std::byte* scratch) const;
  // `part` is the first row within the box, and their number.
  Rows rows(const Launch& launch, const Box& box, std::pair<int64_t, int64_t> part,
            const std::byte* prepared, int64_t group, std::byte* scratch) const;

 private:
  void list_offsets(const Geometry& geometry, const Box& largest);
  template <int64_t kPiece>
  void gather(const std::byte* origin, std::span<const int64_t> windows, Rows to) const;
  // With AVX-512, for runs of any length.
  void gather_lines(const std::byte* origin, std::span<const int64_t> windows, Rows to) const;

  StridedRows source_;
  std::byte zero_point_;
  int64_t group_bytes_;
  int64_t depth_;
  int64_t stride_;
  bool needs_filling_;
  bool has_avx512_;
  size_t rows_bytes_;
  // Of a convolution. Each window is some runs of adjacent bytes.
  std::optional<Patches> patches_;
  std::vector<int64_t> window_offsets_;
  std::vector<int64_t> run_offsets_;
  int64_t run_ = 0;
};

}  // namespace quench::cpu
