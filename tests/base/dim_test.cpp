#include "base/dim.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "quench/error.h"

namespace quench {
namespace {

const Dim kBatch = Dim::symbol("batch");
const Dim kTokens = Dim::symbol("tokens");

// A Dim beside its value at each sample point, worked out with plain integers. A point has no value
// once a step is undefined there: a division by zero, or sizes that do not broadcast.
struct Expression {
  Dim dim;
  std::vector<std::optional<int64_t>> values;
};

class RandomExpressions {
 public:
  explicit RandomExpressions(unsigned seed) : random_(seed) {
    for (const int64_t a : {0, 1, 2, 3, 7, 16, 45}) {
      for (const int64_t b : {0, 1, 2, 5, 16, 31}) points_.push_back({{"a", a}, {"b", b}});
    }
  }

  const std::vector<Bindings>& points() const { return points_; }

  Expression next(int depth) {
    if (depth == 0 || random_() % 6 == 0) return leaf();
    const Expression x = next(depth - 1);
    const Expression y = next(static_cast<int>(random_() % depth));
    const auto& [symbolic, plain] = kOperations[random_() % std::size(kOperations)];
    Expression result = {symbolic(x.dim, y.dim)};
    for (size_t i = 0; i < points_.size(); ++i) {
      const bool defined = x.values[i] && y.values[i];
      result.values.push_back(defined ? plain(*x.values[i], *y.values[i]) : std::nullopt);
    }
    return result;
  }

 private:
  using Plain = std::optional<int64_t>;
  struct Operation {
    Dim (*symbolic)(const Dim&, const Dim&);
    Plain (*plain)(int64_t, int64_t);
  };
  static constexpr Operation kOperations[] = {
      {operator+, [](int64_t x, int64_t y) -> Plain { return x + y; }},
      {operator-, [](int64_t x, int64_t y) -> Plain { return x - y; }},
      {operator*, [](int64_t x, int64_t y) -> Plain { return x * y; }},
      {min, [](int64_t x, int64_t y) -> Plain { return std::min(x, y); }},
      {max, [](int64_t x, int64_t y) -> Plain { return std::max(x, y); }},
      {floor_div,
       [](int64_t x, int64_t y) -> Plain {
         if (y == 0) return std::nullopt;
         return static_cast<int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(y)));
       }},
      {broadcast_size,
       [](int64_t x, int64_t y) -> Plain {
         if (x < 0 || y < 0 || (x != y && x != 1 && y != 1)) return std::nullopt;
         return x == 1 ? y : x;
       }},
  };

  Expression leaf() {
    const int64_t constant = static_cast<int64_t>(random_() % 13) - 4;
    const std::string name = random_() % 2 == 0 ? "a" : "b";
    const bool is_constant = random_() % 2 == 0;
    Expression result = {is_constant ? Dim(constant) : Dim::symbol(name)};
    for (const Bindings& point : points_) {
      result.values.emplace_back(is_constant ? constant : point.at(name));
    }
    return result;
  }

  std::mt19937 random_;
  std::vector<Bindings> points_;
};

TEST(Dim, RandomExpressionsEvaluateAsPlainIntegersDo) {
  RandomExpressions random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const Expression e = random.next(4);
    for (size_t i = 0; i < e.values.size(); ++i) {
      if (!e.values[i]) continue;
      const Bindings& point = random.points()[i];
      ASSERT_EQ(e.dim.evaluate(point), *e.values[i])
          << "trial " << trial << ": " << to_string(e.dim) << " at a=" << point.at("a")
          << " b=" << point.at("b");
    }
  }
}

TEST(Dim, AProvenInequalityHoldsAtEveryPoint) {
  RandomExpressions random(2);
  int proven = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const Expression x = random.next(3);
    const Expression y = random.next(3);
    if (!provably_at_most(x.dim, y.dim)) continue;
    ++proven;
    for (size_t i = 0; i < x.values.size(); ++i) {
      if (!x.values[i] || !y.values[i]) continue;
      ASSERT_LE(*x.values[i], *y.values[i]) << to_string(x.dim) << " <= " << to_string(y.dim);
    }
  }
  EXPECT_GT(proven, 2000);
}

TEST(Dim, EqualPolynomialsHaveOneForm) {
  RandomExpressions random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    const Dim x = random.next(2).dim;
    const Dim y = random.next(2).dim;
    const Dim z = random.next(2).dim;
    ASSERT_EQ(x * (y + z), z * x + x * y);
    ASSERT_EQ((x + y) - x, y);
    if (y != 0) {
      ASSERT_EQ(exact_div(x * y, y), x) << to_string(x) << " times " << to_string(y);
    }
  }
}

TEST(Dim, SimplifiesTheShapeArithmeticOfExporters) {
  EXPECT_EQ(floor_div(kBatch * kTokens * 768, kBatch * 12 * 64), kTokens);
  EXPECT_EQ(floor_div(kTokens + 16, 16), floor_div(kTokens, 16) + 1);
  EXPECT_EQ(min(kTokens, kTokens + 1), kTokens);
  EXPECT_EQ(max(kTokens, 0), kTokens);
  EXPECT_EQ(broadcast_size(1, kTokens), kTokens);
  EXPECT_EQ(broadcast_size(min(kTokens, 512), kTokens), kTokens);
  EXPECT_TRUE(provably_at_most(min(kTokens, 512), kTokens));
  EXPECT_TRUE(provably_at_most(floor_div(kTokens, 2) * 2, kTokens));
}

TEST(Dim, TwoSymbolsThatMeetInABroadcastMayDiffer) {
  const Dim size = broadcast_size(kBatch, kTokens);
  EXPECT_EQ(size.evaluate({{"batch", 1}, {"tokens", 9}}), 9);
  EXPECT_EQ(size.evaluate({{"batch", 9}, {"tokens", 1}}), 9);
}

TEST(Dim, PrintsAsArithmetic) {
  EXPECT_EQ(to_string(kBatch * 768 + min(kTokens, 512)), "768*batch + min(512, tokens)");
  EXPECT_EQ(to_string(3 - kBatch), "-batch + 3");
}

TEST(Dim, OverflowAndUnboundSymbolsAreErrors) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  EXPECT_THROW(Dim(kLargest) + 1, Error);
  EXPECT_THROW((kBatch * 2).evaluate({{"batch", kLargest}}), Error);
  EXPECT_THROW(kBatch.evaluate({}), Error);
}

}  // namespace
}  // namespace quench
