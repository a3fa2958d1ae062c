#include "plan/store_layout.h"

namespace quench {

StoreLayout::StoreLayout(const Program& program, size_t output, const Bindings& bindings)
    : rows_(program.space.rows.evaluate(bindings)) {
  const Instruction& stored = program.instructions[program.stores[output]];
  const auto width = static_cast<int64_t>(size_of(stored.dtype));
  row_stride_ = row_bytes_ =
      (stored.per_row ? 1 : program.space.columns.evaluate(bindings)) * width;
  const std::optional<Slabs>& slabs = program.slabs[output];
  if (!slabs) return;
  const int64_t rows = slabs->rows.evaluate(bindings);
  slab_stride_ = slabs->stride.evaluate(bindings) * width;
  if (rows == 1) row_stride_ = slab_stride_;
  if (rows > 1 && rows < rows_) slab_rows_ = rows;
}

std::vector<std::span<std::byte>> StoreLayout::slabs_at(std::byte* data) const {
  std::vector<std::span<std::byte>> slabs;
  const int64_t rows = row_stride_ == row_bytes_ ? rows_in_run(0, rows_) : 1;
  for (int64_t row = 0; row < rows_; row += rows)
    slabs.emplace_back(data + offset_of(row), rows * row_bytes_);
  return slabs;
}

}  // namespace quench
