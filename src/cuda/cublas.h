// cuBLASLt's products, as rivals to our own.
#pragma once

#include <memory>

#include "cuda/device.h"
#include "cuda/product.h"

namespace quench::cuda {

// A product's sums at one number of dense rows, without its epilogue.
class CublasProduct {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  // Opens cuBLASLt on first use; the error says what to install.
  CublasProduct(const Device& device, const Product& product, int64_t rows, DType output);

  // How many the library offers, its favourite first. None if it cannot do these types and sizes.
  int algorithms() const;

  struct Call {
    // Multiples of 256.
    Address activations = 0;
    Address weights = 0;
    Address output = 0;
    Address workspace = 0;
  };
  void launch(const Stream& stream, int algorithm, const Call& call) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace quench::cuda
