// Rounding weights, and measuring what it costs.
#include "ir/chain_bounds.h"
#include "quant/errors/agreement.h"
#include "support/running.h"

namespace quench {
namespace {

constexpr int64_t kDepth = 151;
constexpr int64_t kColumns = 19;

// Of one sign, of both, all equal, all zero, tiny and huge.
std::vector<Tensor> matrices() {
  std::vector<Tensor> all;
  for (const auto& [low, high] :
       {std::pair{0.5, 1.0}, {-1, 1}, {-2, -2}, {0, 0}, {-1e-30, 1e-30}, {-1e30, 1e30}}) {
    all.push_back(random_tensor({kDepth, kColumns}, 1, DType::kF32, low, high));
  }
  // Neighbours that stand out together, so that only the pair bound holds them back.
  Tensor peaked = random_tensor({kDepth, kColumns}, 1, DType::kF32, -0.01, 0.01);
  std::fill_n(peaked.mutable_elements<float>().begin(), 2 * kColumns, 1.0f);
  all.push_back(peaked);
  return all;
}

TEST(QuantizeColumns, StaysWithinAStepOfEachWeightTimesItsGain) {
  const Tensor gains = random_tensor({kDepth}, 2, DType::kF32, 0.5, 2);
  for (const Tensor& matrix : matrices()) {
    for (const bool bounded : {false, true}) {
      const QuantizedColumns q =
          quantize_columns(matrix, {.norms = bounded, .pairs = bounded}, gains.elements<float>());
      for (int64_t i = 0; i < matrix.size(); ++i) {
        const double weight = matrix.elements<float>()[i] * gains.elements<float>()[i / kColumns];
        ASSERT_NEAR(q.values.elements<int8_t>()[i],
                    weight / q.scales.elements<float>()[i % kColumns], bounded ? 1 : 0.5001);
      }
    }
  }
}

TEST(QuantizeColumns, KeepsTheChainBoundsAndWastesLittleOfThem) {
  for (const Tensor& matrix : matrices()) {
    const Extents q = to_integers(quantize_columns(matrix, {.norms = true, .pairs = true}).values);
    for (int64_t column = 0; column < kColumns; ++column) {
      std::map<int64_t, double> pairs;
      std::map<int64_t, double> squares;
      // The largest share of any bound.
      double used = 0;
      for (int64_t k = 0; k < kDepth; ++k) {
        const auto value = static_cast<double>(q[k * kColumns + column]);
        pairs[k / 2] += value;
        squares[chain_block_of(k)] += value * value;
        used = std::max(used, std::abs(value) / 127);
      }
      for (const auto& [pair, sum] : pairs) used = std::max(used, std::abs(sum) / kChainPairLimit);
      for (const auto& [block, sum] : squares)
        used = std::max(used, std::sqrt(sum) / kChainNormLimit);
      ASSERT_LE(used, 1);
      ASSERT_EQ(used > 0.9, matrix.elements<float>()[column] != 0);
    }
  }
}

TEST(Agreement, SumsErrorsOverBatchesAndAveragesCosinesOverSamples) {
  Agreement agreement;
  agreement.add(floats({2, 2}, {3, 4, 0, 5}), floats({2, 2}, {3, 4, 0, 5}));
  EXPECT_EQ(agreement.snr_db(), INFINITY);
  agreement.add(floats({1, 2}, {4, 3}), floats({1, 2}, {3, 4}));
  EXPECT_NEAR(agreement.snr_db(), 10 * std::log10(75.0 / 2), 1e-9);
  EXPECT_NEAR(agreement.cosine(), (1 + 1 + 24.0 / 25) / 3, 1e-9);
  EXPECT_EQ(agreement.top1_agreement(), 2.0 / 3);
}

TEST(Agreement, CountsANanOnOneSideAsUnboundedErrorUnlessItIsMasked) {
  const Tensor mask = integers({1, 2}, {1, 0});
  Agreement masked;
  masked.add(floats({1, 2, 1}, {11, NAN}), floats({1, 2, 1}, {10, 1}), &mask);
  EXPECT_NEAR(masked.snr_db(), 20, 1e-9);
  Agreement whole;
  whole.add(floats({1, 2, 1}, {11, NAN}), floats({1, 2, 1}, {10, 1}));
  EXPECT_EQ(whole.snr_db(), -INFINITY);
}

}  // namespace
}  // namespace quench
