// A model's weights are read from its mapped file and then replaced by copies. The pages that were
// read would count as the process's memory beside those copies, unless they are given back.
#pragma once

#include "base/file.h"
#include "quench/tensor.h"

namespace quench {

// As map_file(), for a file whose pages release_pages() may give back.
SharedBytes map_source(const std::filesystem::path& path);

// If the tensor is large and lies in such a file. It can still be read.
void release_pages(const Tensor& tensor);

}  // namespace quench
