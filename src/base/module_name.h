#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace quench {

// PyTorch's older exporter notes no module, but names a node "/encoder/layer.0/attention/MatMul".
inline std::string module_in_name_of(std::string_view node) {
  const size_t start = node.starts_with('/') ? 1 : 0;
  const size_t end = node.rfind('/');
  if (end == std::string_view::npos || end <= start) return {};
  std::string module(node.substr(start, end - start));
  std::ranges::replace(module, '/', '.');
  return module;
}

}  // namespace quench
