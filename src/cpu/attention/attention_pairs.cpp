#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "cpu/attention/attention_head.h"
#include "cpu/products/panels.h"
#include "cpu/programs/vector_narrow.h"

namespace quench::cpu {
namespace {

constexpr int64_t kHalfBytes = sizeof(uint16_t);
constexpr int64_t kPairBytes = 2 * kHalfBytes;

int64_t padded(int64_t depth) { return panel_depth(DType::kBF16, depth); }

// With zeros up to `columns`.
Rows fetch_padded(const StridedRows& source, StridedRows::Inputs inputs, int64_t first,
                  int64_t count, int64_t columns, std::byte* spare) {
  const Block block = {first, count, 0, source.columns()};
  if (columns == block.columns) return source.fetch(inputs, block, spare);
  const Rows copy = {spare, columns * kHalfBytes};
  std::fill_n(spare, count * copy.stride, std::byte{0});
  source.copy(inputs, block, copy);
  return copy;
}

// One line of a panel.
void interleave(const uint16_t* __restrict even, const uint16_t* __restrict odd,
                uint16_t* __restrict line) {
  for (int64_t j = 0; j < kPanelColumns; ++j) {
    line[2 * j] = even[j];
    line[2 * j + 1] = odd[j];
  }
}

class PairProducts : public HeadProducts {
 public:
  PairProducts(const Anchor& anchor, const Bindings& bindings, const Microkernel& microkernel,
               Isa isa)
      : HeadProducts(anchor, bindings),
        microkernel_(microkernel),
        narrow_(narrow_float_cast(DType::kF32, DType::kBF16, isa)),
        depth_(padded(k_.columns())),
        width_(round_up(v_.columns(), kPanelColumns)) {}

  bool packs() const override { return true; }
  int64_t scratch_bytes() const override {
    return key_bytes(keys_) + value_bytes(keys_) + std::max(key_bytes(keys_), value_bytes(keys_));
  }
  int64_t query_bytes() const override { return depth_ * kHalfBytes; }

  Head load(StridedRows::Inputs inputs, int64_t head, int64_t first, int64_t count,
            std::byte* scratch) const override {
    const Head panels = {{scratch, depth_ / 2 * kLineBytes},
                         {scratch + key_bytes(count), padded(count) / 2 * kLineBytes},
                         count};
    std::byte* spare = panels.values.data + value_bytes(count);
    first += head * keys_;
    pack_keys(fetch_padded(k_, inputs, first, count, depth_, spare), count, panels.keys);
    pack_values(fetch_padded(v_, inputs, first, count, width_, spare), count, panels.values);
    return panels;
  }

  bool is_finite(const Head& head) const override {
    constexpr uint16_t kExponent = 0x7f80;
    const int64_t bytes = key_bytes(head.count) + value_bytes(head.count);
    int others = 0;
    for (const uint16_t x : std::span(head.keys.row<uint16_t>(0), bytes / kHalfBytes))
      others |= static_cast<int>((x & kExponent) == kExponent);
    return others == 0;
  }

  Rows queries(StridedRows::Inputs inputs, int64_t first, int64_t count,
               std::byte* spare) const override {
    return fetch_padded(q_, inputs, first, count, depth_, spare);
  }

  void score(const Head& head, Rows q, const Block& part, Rows scores) const override {
    multiply_columns(microkernel_,
                     {q.data, q.stride, head.keys.row(part.first_column / kPanelColumns),
                      head.keys.stride, depth_ * kHalfBytes, scores.data, scores.stride},
                     part.rows, part.columns);
  }

  void mix(const Head& head, Rows weights, const Block& part, Rows sums) const override {
    const int64_t depth = padded(part.columns);
    narrow_({weights, {weights}, part.rows, part.columns});
    for (int64_t i = 0; depth > part.columns && i < part.rows; ++i)
      std::fill(weights.row<uint16_t>(i) + part.columns, weights.row<uint16_t>(i) + depth, 0);
    multiply_columns(
        microkernel_,
        {weights.data, weights.stride, head.values.data + part.first_column / 2 * kLineBytes,
         head.values.stride, depth * kHalfBytes, sums.data, sums.stride, part.first_column > 0},
        part.rows, width_);
  }

  void finish() const override { release_tiles(microkernel_); }

 private:
  int64_t key_bytes(int64_t count) const {
    return round_up(count, kPanelColumns) * depth_ * kHalfBytes;
  }
  int64_t value_bytes(int64_t count) const { return padded(count) * width_ * kHalfBytes; }

  void pack_keys(Rows keys, int64_t count, Rows panels) const {
    for (int64_t done = 0; done < count; done += kPanelColumns) {
      std::byte* panel = panels.row(done / kPanelColumns);
      const int64_t some = std::min(kPanelColumns, count - done);
      if (some < kPanelColumns) std::fill_n(panel, panels.stride, std::byte{0});
      transpose_block({keys.row(done), keys.stride}, some, depth_ / 2, kPairBytes,
                      {panel, kLineBytes});
    }
  }

  void pack_values(Rows values, int64_t count, Rows panels) const {
    static constexpr uint16_t kZeros[kPanelColumns] = {};
    for (int64_t n = 0; n < padded(count); n += 2) {
      for (int64_t column = 0; column < width_; column += kPanelColumns) {
        const auto value = [&](int64_t key) {
          return key < count ? values.row<uint16_t>(key) + column : kZeros;
        };
        interleave(value(n), value(n + 1),
                   panels.row<uint16_t>(column / kPanelColumns) + n * kPanelColumns);
      }
    }
  }

  Microkernel microkernel_;
  VectorFunction narrow_;
  // Of keys and of values, with their padding.
  int64_t depth_;
  int64_t width_;
};

}  // namespace

std::unique_ptr<HeadProducts> pair_products(const Anchor& anchor, const Bindings& bindings,
                                            const Microkernel& microkernel, Isa isa) {
  return std::make_unique<PairProducts>(anchor, bindings, microkernel, isa);
}

}  // namespace quench::cpu
