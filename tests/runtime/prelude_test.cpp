// A step of decoding gives the same results when its past is filled up to a window.
#include "runtime/prelude.h"

#include <gmock/gmock.h>

#include "base/arrays.h"
#include "support/running.h"

namespace quench {
namespace {

constexpr int64_t kWidth = 8;

enum class Kind { kUnmasked, kBiased, kSliding, kAveraged };

// The token's embedding plus its position attends to the past and itself.
Graph step_of(Kind kind) {
  Builder b;
  const Dim length = Dim::symbol("past");
  const Value tokens = b.add(Input{"tokens", DType::kI64, {2, 1}});
  const Value past = b.add(Input{"past", DType::kF32, {length, 2, 1, kWidth}});
  const Value x =
      gather(weights(b, {5, kWidth}), tokens, 0) + size_value(b, length, DType::kF32) / 9;
  const Value present = concat({{past, reshape(x, {1, 2, 1, kWidth})}}, 0);
  Value keys = move_axis(present, 0, 2);
  if (kind == Kind::kSliding) keys = slice(keys, {2, max(length - 299, 0), min(length + 1, 300)});
  std::vector operands = {reshape(x, {2, 1, 1, kWidth}), keys, keys};
  if (kind == Kind::kBiased) {
    const Value bias = cast(b.add(Iota{length + 1}), DType::kF32) / 4;
    operands.push_back(broadcast_to(bias, {2, 1, 1, length + 1}));
  }
  b.output("y", kind == Kind::kAveraged ? row_mean(swap_last_axes(keys))
                                        : b.add(Attention{0.5}, operands));
  b.output("present", present);
  return b.finish();
}

const DecoderInputs kInputs = {
    .tokens = 0, .mask = {}, .positions = {}, .uses_cache = {}, .pasts = {1}};

// Gives the window.
int64_t expect_same_results(Kind kind, int64_t length) {
  const Graph step = step_of(kind);
  const SplitStep split = split_step(step, kInputs).value();
  Prelude prelude(split, kInputs);
  const Tensor memory = random_tensor({1024, 2, 1, kWidth}, 1);
  const std::vector inputs = {integer_tensor_of(DType::kI64, {2, 1}, {{4, 1}}),
                              memory.rows(0, length)};
  const int64_t window = prelude.window_for(inputs, length);
  const std::vector<Tensor> got = evaluate(split.main, prelude.main_inputs(inputs, window));
  const std::vector<Tensor> expected = evaluate(step, inputs);
  EXPECT_TRUE(
      are_close({{got[0], got[1].rows(window, 1)}}, {{expected[0], expected[1].rows(length, 1)}}));
  return window;
}

TEST(Prelude, HidesTheFillerWhateverTheMasks) {
  for (const Kind kind : {Kind::kUnmasked, Kind::kBiased}) {
    EXPECT_EQ(expect_same_results(kind, 0), 255);
    EXPECT_EQ(expect_same_results(kind, 255), 255);
    EXPECT_EQ(expect_same_results(kind, 256), 511);
  }
}

TEST(Prelude, AddsNoFillerThatWouldPushKeysOutOfASlidingWindow) {
  EXPECT_EQ(expect_same_results(Kind::kSliding, 7), 255);
  EXPECT_EQ(expect_same_results(Kind::kSliding, 280), 280);
  EXPECT_EQ(expect_same_results(Kind::kSliding, 400), 400);
}

TEST(SplitStep, DeclinesAStepThatMixesThePastOutsideAttention) {
  EXPECT_FALSE(split_step(step_of(Kind::kAveraged), kInputs));
}

}  // namespace
}  // namespace quench
