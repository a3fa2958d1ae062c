// Products of activations with weights, and the candidates that compute them.
#pragma once

#include <vector>

#include "cuda/functor.h"
#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/windows/patches.h"

namespace quench::cuda {

// Up to this depth, what tensor cores drop of an FP8 sum is some 30 dB below FP8's own rounding.
// It takes in nine taps of 512 channels.
inline constexpr int64_t kLongestFastSum = 4608;

// output[i][j] = epilogue(sum over k below depth of activations[i][k] * weights[j][k]).
// Sums of 8-bit integers are exact, in i32; those of floats narrower than f64 are f32.
struct Product {
  // Of both operands, but that u8 activations have i8 weights.
  DType element = DType::kBF16;
  int64_t columns = 0;
  int64_t depth = 0;
  // Lets f32 operands be rounded to TF32.
  bool tf32 = false;
  // Tensor cores keep about 14 bits of an FP8 sum. Unless this is set, sums move to f32 after every
  // 128 terms, which costs speed.
  bool fast_fp8_sums = false;
  Functor epilogue;
  // If given, the activations are a convolution's input, and the product must suit tensor cores.
  std::optional<Patches> patches = {};
  // They may then be read while earlier kernels of the stream still run.
  bool constant_weights = true;
};

struct ProductCall {
  int64_t rows = 0;
  // Addresses are multiples of 16.
  Address activations = 0;
  // Elements from one row of activations to the next; 0 means `depth`. Its bytes are a multiple of
  // 16.
  int64_t row_stride = 0;
  // Dense.
  Address weights = 0;
  FunctorArguments functor = {};
  Direction direction = Direction::kForwards;
};

using ProductCandidate = Candidate<ProductCall>;

// Whether tensor cores multiply such activations.
bool has_tensor_cores_for(DType element, bool tf32);

// In order of their estimated time at `typical_rows`; each takes any number of rows. None unless
// there are tensor cores for the product, and its rows are a multiple of 16 bytes long.
// All give the same result but for the order of float sums.
std::vector<ProductCandidate> product_candidates(const Product& product, const Gpu& gpu,
                                                 int64_t typical_rows);

}  // namespace quench::cuda
