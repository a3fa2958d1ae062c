// cuBLASLt's products, as rivals to our own.
#pragma once

#include <memory>

#include "cuda/device.h"
#include "cuda/functor.h"

namespace quench::cuda {

struct CublasOptions {
  // A float type, of both operands. The sums are f32, or f64 if it is.
  DType element = DType::kF32;
  // As in Product.
  bool tf32 = false;
  bool fast_fp8_sums = false;
};

// A product's sums, without its epilogue.
class CublasProduct {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;

  // For calls with the sizes and strides of `like`, and addresses that are as well aligned. It has
  // one group of batches. Opens cuBLASLt on first use; the error says what to install.
  CublasProduct(const Device& device, const CublasOptions& options,
                const PlainProductParameters& like);

  // How many the library offers, its favourite first. None if it cannot do these types and sizes.
  int algorithms() const;

  struct Call {
    Address a = 0;
    Address b = 0;
    // These two are multiples of 256.
    Address output = 0;
    Address workspace = 0;
  };
  void launch(const Stream& stream, int algorithm, const Call& call) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace quench::cuda
