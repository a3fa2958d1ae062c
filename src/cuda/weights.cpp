#include "cuda/weights.h"

namespace quench::cuda {

Buffer Weights::upload(const Tensor& tensor) const {
  Buffer buffer(stream_.device(), std::max<size_t>(tensor.byte_size(), 1));
  stream_.upload(buffer.address(), {tensor.data(), tensor.byte_size()});
  stream_.synchronize();
  return buffer;
}

Buffer Weights::constant(const Tensor& tensor) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(tensor.data(), tensor.byte_size());
  if (!constants_.contains(key)) {
    constants_.emplace(key, upload(tensor));
    bytes_ += tensor.byte_size();
  }
  return constants_.at(key);
}

Buffer Weights::derived(const StepDefinition& step, const DerivedWeights& weights) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(&step, weights.name);
  if (!derived_.contains(key)) derived_.emplace(key, upload(weights.make()));
  return derived_.at(key);
}

size_t Weights::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace quench::cuda
