#pragma once

#include <span>

namespace quench::cuda {

struct EmbeddedFile {
  const char* name;
  const char* text;
};

// The files of cuda/kernels. cmake/embed.cmake writes the definition.
std::span<const EmbeddedFile> kernel_files();

}  // namespace quench::cuda
