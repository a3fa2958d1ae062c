#pragma once

#include <unordered_map>

#include "quench/tensor.h"

namespace quench {

// Makes equal tensors one, for writers that store each address once.
class TensorPool {
 public:
  // The first that it was given with this type, shape and bits.
  const Tensor& first_like(const Tensor& tensor);

 private:
  std::unordered_multimap<uint64_t, Tensor> by_hash_;
};

}  // namespace quench
