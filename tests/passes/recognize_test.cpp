// Composites are found in each of their spellings, and look-alikes are left alone.
#include "passes/recognition/recognize.h"

#include <numbers>

#include "support/rewriting.h"

namespace quench {
namespace {

using enum ScalarOp;
using testing::HasSubstr;

TEST(RecognizeLayerNorm, TakesEachSpellingOfTheDivision) {
  for (const int spelling : {0, 1, 2}) {
    Builder b;
    const Value x = input(b, {tokens(), 6});
    const Value centred = x - row_mean(x);
    const Value variance = row_mean(map(kPower, centred, filled(x, 2))) + 0.25;
    const Value forms[] = {centred / map(kSqrt, variance),
                           centred * map(kPower, variance, filled(variance, -0.5)),
                           filled(variance, 1) / map(kSqrt, variance) * centred};
    EXPECT_THAT(verdicts(recognize_layer_norm, {forms[spelling]}), applies());
  }
}

TEST(RecognizeLayerNorm, LeavesOtherMeansAndDeviationsAlone) {
  for (const int form : {0, 1, 2, 3}) {
    Builder b;
    const Value x = input(b, {6, 6});
    const Value centred = x - (form == 0 ? along_axes(x, {0}, Reduce{kAdd}) / 6 : row_mean(x));
    const Value squares = form == 1 ? x * x : centred * centred;
    const Value root = map(kSqrt, row_reduce(kAdd, squares) / (form == 2 ? 5 : 6) + 0.25);
    EXPECT_THAT(
        verdicts(recognize_layer_norm, {centred / (form == 3 ? swap_last_axes(root) : root)}),
        testing::Each(HasSubstr("declined")));
  }
}

TEST(RecognizeGelu, TakesAnyOrderOfFactorsButNoOtherCurve) {
  for (int form = 0; form < 7; ++form) {
    SCOPED_TRACE(form);
    Builder b;
    const Value x = input(b, {tokens(), 6});
    const Value gate = map(kErf, x / std::numbers::sqrt2) + 1;
    const Value cubic = (x + map(kPower, x, filled(x, 3)) * 0.044715) * 0.7978845608;
    const Value forms[] = {x * gate * 0.5,
                           gate * 0.5 * x,
                           x / 2 * (map(kTanh, cubic) + 1),
                           x * gate * 0.501,
                           x * (map(kErf, x / 1.4) + 1) * 0.5,
                           input(b, x.shape()) * gate * 0.5,
                           x / 2 * (map(kTanh, x * 0.7978845608) + 1)};
    EXPECT_EQ(verdicts(recognize_gelu, {forms[form]}).size(), form < 3 ? 1 : 0);
  }
}

struct Heads {
  Builder b;
  Value q = input(b, {2, 3, tokens(), 4});
  Value k = swap_last_axes(input(b, q.shape()));
  Value v = input(b, q.shape());
  Value mask = input(b, {2, 1, 1, tokens()});
  Value hidden = map(kLess, mask, filled(mask, 0));
  Value scores = matmul(q, k);
};

TEST(RecognizeAttention, TakesScalesAndMasksInAnyOrder) {
  for (int form = 0; form < 15; ++form) {
    SCOPED_TRACE(form);
    Heads h;
    const Value fill = filled(h.scores, -3);
    const Value forms[] = {
        h.scores,
        h.scores / 2 + h.mask,
        (h.mask + h.scores) * 0.3,
        matmul(h.q * 0.7, h.k * 0.7) + h.mask + h.mask * h.mask,
        select(h.hidden, fill, h.scores * 0.5),
        select(h.hidden, h.scores, fill) * -0.5,
        matmul(h.q, h.k / 3),
        h.scores * input(h.b, {3, 1, 1}) + h.mask,
        h.scores / map(kExp, input(h.b, {tokens(), 1})),
        h.scores - row_reduce(kMax, h.scores),
        map(kMax, h.scores + h.mask, filled(h.scores, std::numeric_limits<float>::lowest())),
        map(kTanh, h.scores * 0.4) * 3 + h.mask,
        select(h.hidden, fill, h.scores * 0.5 + h.mask * h.mask),
        select(h.hidden, fill, h.scores) + filled(h.scores, 3) + h.mask,
        select(map(kLess, h.mask, filled(h.mask, -0.5)), fill * 2,
               select(h.hidden, fill, h.scores) / 2)};
    Value shares = applied(Softmax{}, forms[form]);
    if (form % 2 == 1) shares = select(map(kIsNan, shares), filled(shares, 0), shares);
    EXPECT_THAT(verdicts(recognize_attention, {matmul(shares, h.v)}), applies());
  }
}

TEST(RecognizeAttention, TakesHeadsThatAreJoinedWithTheBatch) {
  Heads h;
  const auto joined = [](Value x) { return reshape(x, {6, x.dim(-2), x.dim(-1)}); };
  const Value scores = reshape(matmul(joined(h.q), joined(h.k)), h.scores.shape()) + h.mask;
  EXPECT_THAT(
      verdicts(recognize_attention, {matmul(applied(Softmax{}, joined(scores)), joined(h.v))}),
      applies());
}

TEST(RecognizeAttention, TakesKeysAndValuesThatHeadsShare) {
  const Shape shared[] = {{tokens(), 4}, {2, 1, tokens(), 4}, {2, 3, 1, tokens(), 4}};
  for (const Shape& shape : shared) {
    Builder b;
    const Value q = input(b, {2, 6, 5, 4});
    const auto repeated = [&](Value x) {
      if (x.rank() < 5) return x;
      return reshape(broadcast_to(x, {2, 3, 2, tokens(), 4}), {2, 6, tokens(), 4});
    };
    const Value shares = applied(Softmax{}, matmul(q, swap_last_axes(repeated(input(b, shape)))));
    EXPECT_THAT(verdicts(recognize_attention, {matmul(shares, repeated(input(b, shape)))}),
                applies());
  }
}

TEST(RecognizeAttention, TakesTheTransposedProduct) {
  Heads h;
  const Value shares = swap_last_axes(applied(Softmax{}, h.scores));
  EXPECT_THAT(verdicts(recognize_attention, {matmul(swap_last_axes(h.v), shares)}), applies());
}

TEST(RecognizeAttention, LeavesASoftmaxOverQueriesAlone) {
  Heads h;
  EXPECT_THAT(verdicts(recognize_attention, {matmul(along_axes(h.scores, {2}, Softmax{}), h.v)}),
              declines("does not run over the keys"));
}

TEST(RecognizeAttention, LeavesScoresThatAreCappedAfterTheMaskAlone) {
  Heads h;
  EXPECT_THAT(verdicts(recognize_attention,
                       {matmul(applied(Softmax{}, map(kTanh, h.scores + h.mask)), h.v)}),
              declines("not a scaled and masked product"));
}

TEST(RecognizeAttention, LeavesWeightsThatAreAnOutputAlone) {
  Heads h;
  const Value shares = applied(Softmax{}, h.scores);
  EXPECT_THAT(verdicts(recognize_attention, {matmul(shares, h.v), shares}), declines("also used"));
}

}  // namespace
}  // namespace quench
