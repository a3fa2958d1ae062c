// A transformer block of ViT-B/16's and BERT-base's size, arranged by hand from the kernels.
#pragma once

#include <optional>
#include <regex>

#include "cuda/product.h"
#include "cuda_harness.h"

namespace quench::cuda {

struct BlockShape {
  // Of the products' operands. The 8-bit types have static scales; all else is bf16.
  Element element;
  int batch;
  int tokens;
  // Whether attention has a mask over its keys.
  bool masked;
  bool fast_fp8_sums = true;
};

struct BlockStep {
  std::string name;
  Step variants;
  // How many to time it over. With few rows, their weights outgrow the cache twice over.
  int layers;
  // Multiply-adds.
  int64_t macs = 0;

  // For a product, what a library needs to do the same: the product and its operands, and its
  // epilogue as a kernel of its own that reads `sums`.
  struct Unfused {
    Product product;
    std::function<ProductCall(int layer)> call;
    Element sum_element;
    Address sums;
    std::optional<Variant> epilogue;
  };
  std::optional<Unfused> unfused = {};
};

// Large products of every element type, and attention over long sequences.
std::vector<BlockStep> large_steps(Harness& harness, size_t candidates);

class Block {
 public:
  static constexpr int kLayers = 12;

  // Takes the first `candidates` of each step, among those whose name matches `kernels` if any do.
  Block(Harness& harness, const BlockShape& shape, size_t candidates, const std::string& kernels);

  // Norm, QKV, attention, output, norm, up, down.
  const std::vector<BlockStep>& steps() const { return steps_; }

 private:
  enum class Finish { kBias, kGelu, kResidual };

  Address random(Element element, int64_t count, double deviation);
  template <class Call>
  Step bind(const std::vector<Candidate<Call>>& candidates,
            const std::function<Call(int layer)>& call) const;
  void add_norm(Address input, Address output);
  void add_attention(Address qkv, Address output);
  void add_product(std::string name, int64_t columns, int64_t depth, Finish finish, Address input,
                   Address output);

  Harness& harness_;
  BlockShape shape_;
  size_t candidates_;
  std::regex kernels_;
  int rows_;
  std::vector<Buffer> buffers_;
  std::vector<BlockStep> steps_;
};

}  // namespace quench::cuda
