// cuDNN's convolutions, as rivals to our own.
#pragma once

#include <memory>

#include "cuda/device.h"
#include "cuda/windows/geometry.h"

namespace quench::cuda {

// As 10000 * major + 100 * minor + patch. Opens cuDNN on first use; the error says what to install.
int cudnn_version();

// A convolution's sums, without its epilogue. Input, weights and sums have one type.
class CudnnConvolution {
 public:
  struct Problem {
    // Of an input that is dense and channels-last.
    Geometry geometry;
    DType element = DType::kF32;
    int columns = 0;
    int groups = 1;
    bool tf32 = false;
  };

  // Whether the library's interface can express it.
  static bool suits(const Problem& problem);

  // Runs it once, since the library chooses and loads its kernel then. Fails if it has none.
  CudnnConvolution(const Device& device, const Problem& problem);

  size_t workspace_bytes() const;

  struct Call {
    Address x = 0;
    // [columns, taps * channels / groups]
    Address weights = 0;
    Address sums = 0;
    Address workspace = 0;
  };
  void launch(const Stream& stream, const Call& call) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace quench::cuda
