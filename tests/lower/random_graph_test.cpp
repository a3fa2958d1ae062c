// Freezing, lowering and running random graphs, against the reference evaluator.
// QUENCH_TEST_GRAPHS sets how many are tried.
#include <cstdlib>

#include "ir/text.h"
#include "support/running.h"

namespace quench {
namespace {

using enum ScalarOp;

// Floats pass only through continuous ops of moderate slope, so that rounding errors stay small.
class FloatGraph {
 public:
  explicit FloatGraph(unsigned seed) : random_(seed) {}

  Graph finish() {
    values_ = {input(b_, {Dim::symbol("m"), Dim::symbol("n")}), input(b_, shape())};
    for (int64_t steps = 2 + below(14); steps > 0; --steps) {
      const Value x = below(4) == 0 ? any_value() : values_.back();
      const Value result = x.rank() == 0 ? reshape(x, {1}) : next(x);
      if (result.rank() <= 5 && product(result.shape()).evaluate({{"m", 5}, {"n", 19}}) <= 20'000) {
        values_.push_back(result);
      }
    }
    b_.output("last", values_.back());
    for (int64_t more = below(3); more > 0; --more) b_.output(std::to_string(more), any_value());
    return b_.finish();
  }

 private:
  int64_t below(int64_t limit) { return random_.below(limit); }
  Value any_value() { return values_[below(std::ssize(values_))]; }

  Shape shape() {
    Shape result = random_.shape();
    if (below(2) == 0) result.emplace_back(below(2) == 0 ? 6 : 17);
    return result;
  }

  // An earlier value, a new input or a constant, broadcast to `to`.
  Value partner(const Shape& to) {
    for (int64_t tries = below(8); tries > 0; --tries) {
      if (const Value earlier = any_value(); earlier.shape() == to) return earlier;
    }
    const bool is_constant = below(2) == 0;
    Shape small = to;
    for (Dim& size : small) {
      const bool can_stay = size.is_constant() || (!is_constant && size.symbol_name() != nullptr);
      if (!can_stay || below(4) == 0) size = 1;
    }
    return broadcast_to(is_constant ? weights(b_, evaluate(small, {})) : input(b_, small), to);
  }

  Value per_column(Value x) {
    return weights(b_, {x.dim(-1).is_constant() ? x.dim(-1).constant() : 1});
  }

  Value gathered(Value x, int64_t axis) {
    const Value choices[] = {b_.constant(integers({}, {-1})),
                             b_.constant(integers({3}, {0, -1, 0})),
                             b_.constant(integers({2, 1}, {-1, 0})), b_.add(Iota{x.dim(axis)}) / 2};
    return gather(x, choices[below(4)], axis);
  }

  Value times_matrix(Value x) {
    Shape other = {x.dim(-1), random_.shape()[0]};
    if (below(3) == 0 && x.rank() > 2)
      other.insert(other.begin(), x.shape().begin(), x.shape().end() - 2);
    if (below(4) == 0 && x.rank() > 1) return matmul(partner({3, x.dim(-2)}), x);
    if (below(2) == 0 || !x.dim(-1).is_constant()) return matmul(x, partner(other));
    const Value result = matmul(x, weights(b_, {x.dim(-1).constant(), 1 + below(20)}));
    return below(2) == 0 ? result : result + per_column(result);
  }

  Value attention(Value q) {
    if (q.rank() < 2) return q;
    Value scores = matmul(q * 0.25, swap_last_axes(partner(q.shape())));
    if (below(2) == 0) scores = scores + partner(scores.shape());
    return matmul(applied(Softmax{}, scores / 2), partner(q.shape()));
  }

  Value next(Value x) {
    constexpr ScalarOp kBinary[] = {kAdd, kAdd, kMultiply, kMultiply, kSubtract, kMin, kMax};
    constexpr ScalarOp kUnary[] = {kTanh, kSigmoid, kErf, kNegate, kAbs};
    const Op row_ops[] = {Reduce{kAdd}, Reduce{kMax}, Softmax{}, LayerNorm{0.5}, Gelu{}};
    const int64_t axis = below(x.rank());
    const int64_t choice = below(210);
    switch (below(20)) {
      case 0:
      case 1:
        return map(kBinary[choice % 7], x, partner(x.shape()));
      case 2:
        return map(kBinary[choice % 7], partner(x.shape()), x);
      case 3:
        return map(kUnary[choice % 5], x);
      case 4:
        return applied(row_ops[choice % 5], x);
      case 5:
        return map(kBinary[choice % 7], x, along_axes(x, {axis}, row_ops[choice % 5]));
      case 6: {
        const Value other = partner(x.shape());
        return select(map(kLess, x, other), x, other);
      }
      case 7:
        return choice % 3 == 0 ? pad(x, axis, 1, choice % 2)
                               : concat({{x, partner(x.shape())}}, axis);
      case 8:
        return gathered(x, axis);
      case 9:
      case 10:
        return times_matrix(x);
      case 11: {
        const Value gained = applied(LayerNorm{0.5}, x) * per_column(x);
        return choice % 2 == 0 ? gained : gained + per_column(x);
      }
      case 12:
        return attention(x);
      case 13:
        return cast(applied(row_ops[choice % 5], cast(x, DType::kF64)), DType::kF32);
      case 14:
        return map(choice % 2 == 0 ? kAdd : kMultiply, x, per_column(x));
      case 15:
        return slice(x, {axis, 0, min(x.dim(axis), 1)});
      default:
        return applied(random_.view(x.shape()), x);
    }
  }

  RandomGraph random_;
  Builder b_;
  std::vector<Value> values_;
};

unsigned graph_count() {
  const char* count = std::getenv("QUENCH_TEST_GRAPHS");
  return count != nullptr ? std::stoul(count) : 400;
}

bool has_nan(const Tensor& tensor) {
  return std::ranges::any_of(to_doubles(tensor), [](double x) { return std::isnan(x); });
}

void expect_same_results(const Graph& graph, unsigned seed) {
  SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + print(graph, {.sources = false}).text);
  const std::vector<cpu::Isa> isas = cpu::supported_isas();
  Plan plan;
  ASSERT_NO_THROW(plan = plan_of(frozen(graph), isas[seed % isas.size()]));
  for (const auto& [m, n] : {std::pair{1, 1}, {3, 2}, {1, 7}, {5, 19}, {4, 1}, {0, 3}, {2, 0}}) {
    SCOPED_TRACE(testing::Message() << "m = " << m << ", n = " << n);
    std::vector<Tensor> inputs = random_inputs(graph, {{"m", m}, {"n", n}});
    if (inputs[0].dtype() == DType::kI64) inputs[0] = numbered({m, n});
    std::vector<Tensor> expected;
    try {
      expected = evaluate(graph, inputs);
    } catch (const Error&) {
      // Such as the last element of an empty axis.
      if (m * n == 0) continue;
      throw;
    }
    // The maximum of nothing is minus infinity, where GELU's definition has no value.
    if (m * n == 0 && count_of<Gelu>(graph) > 0 && std::ranges::any_of(expected, has_nan)) continue;
    std::vector<Tensor> got;
    ASSERT_NO_THROW(got = run_plan(plan, inputs, m == 5 ? 3 : 1, seed % 3));
    ASSERT_TRUE(are_close(got, expected, 1e-3));
  }
}

TEST(Lowering, KeepsTheResultsOfRandomFloatGraphs) {
  for (unsigned seed = 0; seed < graph_count(); ++seed) {
    expect_same_results(FloatGraph(seed).finish(), seed);
  }
}

TEST(Lowering, RunsAttentionWithSharedValuesOnNoHeads) {
  for (const bool shares_keys : {false, true}) {
    Builder b;
    const Value q = input(b, {Dim::symbol("m"), Dim::symbol("n"), 2, 3});
    const Value v = broadcast_to(input(b, {1, 1, 2, 3}), q.shape());
    const Value scores = matmul(q, swap_last_axes(shares_keys ? v : q));
    expect_same_results(graph_of({matmul(applied(Softmax{}, scores), v)}), 0);
  }
}

TEST(Lowering, KeepsTheResultsOfRandomIntegerGraphs) {
  for (unsigned seed = 0; seed < graph_count(); ++seed) {
    expect_same_results(RandomGraph(seed).graph(Builder::Mode::kSimplify), seed);
  }
}

}  // namespace
}  // namespace quench
