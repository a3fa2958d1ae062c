// Routines for running totals and random numbers.
#include <algorithm>
#include <cmath>
#include <random>

#include "base/dtype.h"
#include "ir/routines_indexing.h"

namespace quench {
namespace {

using Operands = std::span<const Type>;
using Checks = std::vector<Check>;

// (x [.., n]; exclusive, reverse) -> the running totals of each row.
Type cumulative_type(const Host& op, Operands in, Checks& /*checks*/) {
  return Signature(op, in, 1, 2).rows_of_keys();
}

// Floats are totalled in double, and integers in uint64_t, which wraps as they do.
template <class Join>
void accumulate(const RoutineCall& call, double identity, const Join& join) {
  const bool exclusive = call.integers[0] != 0;
  const bool reverse = call.integers[1] != 0;
  visit_keys(call.operands[0].dtype(), [&]<class T>(T) {
    using Total = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;
    for_each_row<T, T>(call, [&](std::span<const T> row, std::span<T> totals) {
      auto total = convert<Total>(identity);
      for (size_t n = 0; n < row.size(); ++n) {
        const size_t i = reverse ? row.size() - 1 - n : n;
        const auto next = convert<Total>(join(total, static_cast<Total>(row[i])));
        totals[i] = static_cast<T>(exclusive ? total : next);
        total = next;
      }
    });
  });
}

void cumulative_sum(const RoutineCall& call) { accumulate(call, 0, std::plus()); }
void cumulative_product(const RoutineCall& call) { accumulate(call, 1, std::multiplies()); }

void cumulative_log_sum_exp(const RoutineCall& call) {
  accumulate(call, -std::numeric_limits<double>::infinity(), [](auto total, auto next) {
    const auto a = static_cast<double>(total);
    const auto b = static_cast<double>(next);
    // The difference of equal infinities is NaN.
    return std::max(a, b) + std::log1p(a == b ? 1 : std::exp(-std::abs(a - b)));
  });
}

// (; the shape; the seed, if there is one) -> f64 from 0 up to but not including 1.
Type uniform_type(const Host& op, Operands in, Checks& /*checks*/) {
  Signature(op, in, 0, op.integers.size()).need(op.reals.size() <= 1, "at most one seed");
  return {DType::kF64, op.integers};
}

// With a seed, the first run gives the numbers of ONNX's reference implementation, which are those
// of the Mersenne twister at 53 bits each.
void uniform(const RoutineCall& call) {
  constexpr uint64_t kSeedsApart = 0x9e3779b9;
  std::mt19937 generator(call.reals.empty()
                             ? std::random_device()()
                             : static_cast<uint64_t>(convert<int64_t>(call.reals[0])) +
                                   call.earlier_runs * kSeedsApart);
  for (double& number : call.result.mutable_elements<double>()) {
    const uint64_t high = generator() >> 5;
    const uint64_t low = generator() >> 6;
    number = static_cast<double>(high << 26 | low) * 0x1p-53;
  }
}

}  // namespace

std::vector<Routine> numeric_routines() {
  return {
      {"cumulative_log_sum_exp", cumulative_type, cumulative_log_sum_exp},
      {"cumulative_product", cumulative_type, cumulative_product},
      {"cumulative_sum", cumulative_type, cumulative_sum},
      {.name = "uniform", .infer = uniform_type, .run = uniform, .is_random = true},
  };
}

}  // namespace quench
