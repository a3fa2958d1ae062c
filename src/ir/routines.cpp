#include "ir/routines.h"

#include <algorithm>

#include "base/checked.h"
#include "base/text.h"

namespace quench {

std::byte* Scratch::take_bytes(int64_t count, size_t width) {
  const int64_t bytes = checked_multiply(count, static_cast<int64_t>(width));
  if (taken_ == blocks_.size()) blocks_.emplace_back();
  Tensor& block = blocks_[taken_++];
  if (block.size() < bytes) block = Tensor(DType::kU8, {bytes});
  return block.mutable_data();
}

const Routine& routine_named(std::string_view name) {
  static const std::vector<Routine> kTable = [] {
    std::vector<Routine> table;
    for (const auto family : {indexing_routines, layer_routines}) {
      std::ranges::copy(family(), std::back_inserter(table));
    }
    return table;
  }();
  const auto found = std::ranges::find(kTable, name, &Routine::name);
  if (found == kTable.end()) fail(ErrorCode::kInvalidModel, "there is no routine {}", quote(name));
  return *found;
}

}  // namespace quench
