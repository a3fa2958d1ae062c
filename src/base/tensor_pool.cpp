#include "base/tensor_pool.h"

#include "base/arrays.h"
#include "base/hash.h"

namespace quench {

const Tensor& TensorPool::first_like(const Tensor& tensor) {
  const uint64_t hash = hash_bytes({tensor.data(), tensor.byte_size()});
  for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
    if (identical(known->second, tensor)) return known->second;
  }
  return by_hash_.emplace(hash, tensor)->second;
}

}  // namespace quench
