// Instantiates a template of cuda/kernels. All that is generated is `Config` and `Functor`.
#pragma once

#include <string>
#include <string_view>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"

namespace quench::cuda {

// The type of an array's elements in kernels/elements.cuh.
std::string_view stored_type(DType dtype);

// The members of `Config`.
class Config {
 public:
  Config& type(std::string_view name, DType element);
  Config& integer(std::string_view name, int64_t value);
  Config& flag(std::string_view name, bool value);
  Config& real(std::string_view name, float value);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// `kernel` names both the file and its entry point.
Source instantiate_with_epilogue(std::string_view kernel, const Gpu& gpu, const Config& config,
                                 const Functor& epilogue);
Source instantiate_without_functor(std::string_view kernel, const Gpu& gpu, const Config& config);
Source instantiate_rows(const Gpu& gpu, const Config& config, const Functor& functor);

// The shared memory that one warp's epilogue takes for a tile of that width.
int epilogue_shared_bytes(const Functor& epilogue, int width);

}  // namespace quench::cuda
