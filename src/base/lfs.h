// What a clone without Git LFS has in place of each large file.
#pragma once

#include <string_view>

#include "base/fail.h"

namespace quench {

inline void refuse_lfs_pointer(std::string_view content) {
  if (content.starts_with("version https://git-lfs"))
    fail(ErrorCode::kInvalidModel, "it is a Git LFS pointer; fetch the file with git lfs pull");
}

}  // namespace quench
