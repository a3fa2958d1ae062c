// Error-compensating rounding, and finding the layers that do the harm.
#include "quant/repairs/compensate.h"

#include "base/arrays.h"
#include "ir/chain_bounds.h"
#include "ir/windows.h"
#include "quant/repairs/gptq.h"
#include "quant/repairs/probe.h"
#include "support/running.h"

namespace quench {
namespace {

const Backend& backend() {
  static const std::unique_ptr<Backend> known = cpu::make_backend(cpu::best_isa());
  return *known;
}

// Each element stays close to the one `distance` before it.
Tensor correlated(const Extents& shape, unsigned seed, int64_t distance = 1) {
  Tensor x = random_tensor(shape, seed);
  const std::span<float> values = x.mutable_elements<float>();
  for (int64_t i = distance; i < x.size(); ++i) values[i] += 0.97f * values[i - distance];
  return x;
}

Graph layer_graph(const Op& op, const Tensor& x, const Tensor& matrix) {
  Builder b;
  Shape shape = to_shape(x.shape());
  shape[0] = Dim::symbol("batch");
  return graph_of({b.add(op, {input(b, shape), b.constant(matrix)})});
}

std::optional<QuantizedColumns> compensated(const Op& op, const Tensor& x, const Tensor& matrix,
                                            const ColumnFormat& format,
                                            const std::vector<float>& gains = {}) {
  const Graph graph = layer_graph(op, x, matrix);
  const WeightsToRound layer = {graph.outputs[0].value, format, gains};
  const auto rounded = round_with_compensation(graph, {&layer, 1}, Dataset({{{"x0", x}}}),
                                               backend(), {.threads = 1});
  return rounded.empty() ? std::nullopt : std::optional(rounded.begin()->second);
}

// By the reference evaluator.
double error_of(const Op& op, const Tensor& x, const Tensor& matrix,
                const QuantizedColumns& rounded, const std::vector<float>& gains = {}) {
  std::vector<double> errors = to_doubles(rounded.values);
  const int64_t columns = matrix.shape()[1];
  for (int64_t i = 0; i < matrix.size(); ++i) {
    errors[i] *=
        rounded.scales.elements<float>()[i % columns] / (gains.empty() ? 1 : gains[i / columns]);
    errors[i] -= matrix.elements<float>()[i];
  }
  const Graph graph = layer_graph(op, x, tensor_of(DType::kF32, matrix.shape(), errors));
  double energy = 0;
  for (const double error : to_doubles(evaluate(graph, {&x, 1})[0])) energy += error * error;
  return energy;
}

TEST(Factor, GivesATriangleWhoseSquareIsTheMatrix) {
  constexpr int64_t kSize = 4 * kMatrixBlock + 5;
  const Tensor x = random_tensor({kSize + 50, kSize}, 1);
  Multiplier multiplier(backend(), 2);
  Tensor matrix(DType::kF32, {kSize, kSize});
  multiplier.add_moments(matrix, x);
  ASSERT_TRUE(multiplier.factor(matrix));
  for (int64_t i = 0; i < kSize; i += 43) {
    for (int64_t j = i; j < kSize; ++j) {
      double difference = 0;
      for (int64_t row = 0; row < x.shape()[0]; ++row)
        difference += row_of(x, row)[i] * row_of(x, row)[j];
      for (int64_t k = 0; k <= i; ++k) difference -= row_of(matrix, k)[i] * row_of(matrix, k)[j];
      ASSERT_NEAR(difference, 0, 2e-3) << i << ", " << j;
    }
  }
}

TEST(Compensation, CutsTheErrorOfAProductOnNewRows) {
  const Tensor matrix = random_tensor({301, 19}, 1);
  const Tensor spread = random_tensor({301}, 2, DType::kF32, 0.5, 2);
  const std::vector<float> gains(spread.elements<float>().begin(), spread.elements<float>().end());
  const Tensor fresh = correlated({1, 100, 301}, 3);
  for (const ColumnFormat& format : {ColumnFormat{}, {true, true}, {.dtype = DType::kE4M3}}) {
    const auto rounded =
        compensated(MatMul{}, correlated({16, 100, 301}, 4), matrix, format, gains);
    ASSERT_TRUE(rounded);
    EXPECT_EQ(rounded->values.dtype(), format.dtype);
    EXPECT_LT(
        error_of(MatMul{}, fresh, matrix, *rounded, gains),
        0.25 * error_of(MatMul{}, fresh, matrix, quantize_columns(matrix, format, gains), gains));
  }
}

TEST(Compensation, CutsTheErrorOfPlainGroupedAndDepthwiseConvolutions) {
  constexpr int64_t kChannels = 12;
  const Tensor fresh = correlated({2, 9, 14, kChannels}, 1, kChannels);
  for (const int64_t groups : {1, 3, 12}) {
    const Conv op = {{{2, 5}, {1, 2}, {2, 1}, {1, 2, 0, 1}}, groups};
    const Tensor matrix = random_tensor({10 * kChannels / groups, 24}, 2);
    const auto rounded =
        compensated(op, correlated({20, 9, 14, kChannels}, 3, kChannels), matrix, {});
    ASSERT_TRUE(rounded) << groups;
    EXPECT_LT(error_of(op, fresh, matrix, *rounded),
              0.6 * error_of(op, fresh, matrix, quantize_columns(matrix, {})))
        << groups;
  }
}

TEST(Compensation, DoesNoHarmWithFewRowsOrNothingToLearn) {
  const Tensor matrix = random_tensor({200, 40}, 1);
  const Tensor fresh = random_tensor({100, 200}, 2);
  const double nearest = error_of(MatMul{}, fresh, matrix, quantize_columns(matrix, {}));
  for (const int64_t rows : {1, 2, 9, 150, 600}) {
    const auto rounded = compensated(MatMul{}, random_tensor({rows, 200}, 3), matrix, {});
    EXPECT_LT(rounded ? error_of(MatMul{}, fresh, matrix, *rounded) : 0, 1.02 * nearest) << rows;
  }
  for (const double value : {0.0, 1e30, double{NAN}}) {
    const auto rounded =
        compensated(MatMul{}, random_tensor({50, 200}, 3, DType::kF32, value, value), matrix, {});
    EXPECT_FALSE(rounded) << value;
  }
}

TEST(Compensation, RoundsDeadInputsToNearestAndPassesOverNan) {
  const Tensor matrix = random_tensor({64, 8}, 1);
  Tensor x = correlated({400, 64}, 2);
  for (int64_t row = 0; row < 400; ++row) {
    row_of(x, row)[5] = 0;
    row_of(x, row)[7] = row % 10 == 0 ? NAN : row_of(x, row)[6];
  }
  const auto rounded = compensated(MatMul{}, x, matrix, {});
  ASSERT_TRUE(rounded);
  EXPECT_TRUE(
      identical(rounded->values.rows(5, 1), quantize_columns(matrix, {}).values.rows(5, 1)));
}

// Weights of one size fill every block to its bound, and next to no damping makes large
// corrections.
TEST(Compensation, KeepsTheChainBoundsWhereTheyAreTight) {
  constexpr int64_t kDepth = 3 * 67;
  Multiplier multiplier(backend(), 1);
  Tensor moments(DType::kF32, {kDepth, kDepth});
  multiplier.add_moments(moments, correlated({40, kDepth}, 1));
  for (const ColumnFormat& format : {ColumnFormat{.pairs = true},
                                     {true, true},
                                     {.pairs = true, .run = 67},
                                     {true, true, DType::kI8, 67}}) {
    const Tensor matrix = random_tensor({kDepth, 9}, 2, DType::kF32, 0.99, 1);
    Tensor rounded = cast(quantize_columns(matrix, format).values, DType::kF32);
    Tensor steps = rounded.clone();
    for (float& step : steps.mutable_elements<float>()) step *= 1.05f;
    round_to_format(steps, moments, 1e-4f, format, rounded, multiplier);
    const int64_t run = format.run > 0 ? format.run : kDepth;
    std::map<std::array<int64_t, 3>, double> pairs;
    std::map<std::array<int64_t, 3>, double> squares;
    for (int64_t i = 0; i < rounded.size(); ++i) {
      const int64_t k = i / 9;
      const double value = rounded.elements<float>()[i];
      ASSERT_EQ(value, std::clamp(std::round(value), -127.0, 127.0));
      pairs[{i % 9, k / run, k % run / 2}] += value;
      squares[{i % 9, k / run, chain_block_of(k % run)}] += value * value;
    }
    for (const auto& [pair, sum] : pairs) ASSERT_LE(std::abs(sum), kChainPairLimit);
    for (const auto& [block, sum] : squares)
      ASSERT_LE(format.norms ? sum : 0, kChainNormLimit * kChainNormLimit);
  }
}

TEST(OutputProbe, GivesTheSnrOfItsSamples) {
  const Tensor x = random_tensor({6, 600}, 1);
  const auto scaled = [](double factor) {
    Builder b;
    return graph_of({input(b, {Dim::symbol("batch"), 600}) * factor});
  };
  const OutputProbe probe(scaled(2), Dataset({{{"x0", x}}}), backend(), {.threads = 1});
  EXPECT_NEAR(probe.snr_db(scaled(2.2)), 20, 1e-3);
  EXPECT_EQ(probe.snr_db(scaled(2)), INFINITY);
  EXPECT_EQ(probe.snr_db(scaled(NAN)), -INFINITY);
}

TEST(FindCulprits, NamesTheLayersThatFailAloneInFewRuns) {
  std::vector<double> noise(100, 1e-5);
  int runs = 0;
  const auto snr_with_only = [&](std::span<const size_t> layers) {
    ++runs;
    double sum = 0;
    for (const size_t layer : layers) sum += noise[layer];
    return -10 * std::log10(sum);
  };
  EXPECT_TRUE(find_culprits(noise.size(), snr_with_only, 20).empty());
  EXPECT_EQ(runs, 1);
  noise[7] = 0.1;
  noise[99] = 1;
  const std::vector<Culprit> culprits = find_culprits(noise.size(), snr_with_only, 20);
  ASSERT_EQ(culprits.size(), 2);
  EXPECT_EQ(culprits[0].layer, 99);
  EXPECT_EQ(culprits[1].layer, 7);
  EXPECT_NEAR(culprits[1].snr_db, 10, 1e-9);
  EXPECT_LT(runs, 32);

  // All do a little harm, and one a lot.
  noise.assign(100, 1e-3);
  noise[40] = 0.03;
  runs = 0;
  EXPECT_EQ(find_culprits(noise.size(), snr_with_only, 20).at(0).layer, 40);
  EXPECT_LT(runs, 32);
}

}  // namespace
}  // namespace quench
