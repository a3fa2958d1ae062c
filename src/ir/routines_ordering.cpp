// Routines that rank, find and count elements.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/fail.h"
#include "ir/infer.h"
#include "ir/routines_indexing.h"

namespace quench {
namespace {

using Operands = std::span<const Type>;
using Checks = std::vector<Check>;

// A total order, in which NaN comes last.
template <class T>
bool is_less(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) return a < b || (std::isnan(b) && !std::isnan(a));
  return a < b;
}

Type positions_per_row(const Type& rows, const Dim& count) {
  Type result = {DType::kI64, rows.shape};
  result.shape.back() = count;
  return result;
}

// (x [.., n]; largest, last) -> i64 [.., 1]: where each row has its extreme, first or last. A NaN
// is the extreme.
Type extreme_position_type(const Host& op, Operands in, Checks& /*checks*/) {
  return positions_per_row(Signature(op, in, 1, 2).rows_of_keys(), 1);
}

template <class T, class Beats>
int64_t find_extreme(std::span<const T> row, bool last, const Beats& beats) {
  if (row.empty()) return 0;
  const int64_t step = last ? -1 : 1;
  int64_t found = last ? std::ssize(row) - 1 : 0;
  T best = row[found];
  for (int64_t i = found, left = std::ssize(row); left > 0; i += step, --left) {
    if (std::isunordered(row[i], row[i])) return i;
    if (beats(row[i], best)) best = row[found = i];
  }
  return found;
}

void extreme_position(const RoutineCall& call) {
  const bool last = call.integers[1] != 0;
  visit_keys(call.operands[0].dtype(), [&]<class T>(T) {
    for_each_row<T, int64_t>(call, [&](std::span<const T> row, std::span<int64_t> found) {
      found[0] = call.integers[0] != 0 ? find_extreme(row, last, std::greater())
                                       : find_extreme(row, last, std::less());
    });
  });
}

// (x [.., n]; k, largest) -> i64 [.., k]: the positions of each row's k best elements, in order. Of
// equal ones, the first is better.
Type top_k_type(const Host& op, Operands in, Checks& checks) {
  const Type& rows = Signature(op, in, 1, 2).rows_of_keys();
  const Dim& k = op.integers[0];
  require({Check::Relation::kAtMost, k, rows.shape.back(),
           fmt::format("k is {}, but the axis has {} elements", to_string(k),
                       to_string(rows.shape.back()))},
          checks);
  return positions_per_row(rows, k);
}

// `best` is a heap with its worst on top, which most elements of a long row fail to beat.
template <class T>
void find_best(std::span<const T> row, std::span<int64_t> best, bool largest) {
  const auto beats = [largest](T a, T b) { return largest ? is_less(b, a) : is_less(a, b); };
  const auto is_better = [&](int64_t i, int64_t j) {
    return beats(row[i], row[j]) || (i < j && !beats(row[j], row[i]));
  };
  std::iota(best.begin(), best.end(), 0);
  if (best.size() < row.size()) std::ranges::make_heap(best, is_better);
  T worst = row[best[0]];
  for (int64_t i = std::ssize(best); i < std::ssize(row); ++i) {
    if (!beats(row[i], worst)) continue;
    std::ranges::pop_heap(best, is_better);
    best.back() = i;
    std::ranges::push_heap(best, is_better);
    worst = row[best[0]];
  }
  std::ranges::sort(best, is_better);
}

void top_k(const RoutineCall& call) {
  visit_keys(call.operands[0].dtype(), [&]<class T>(T) {
    for_each_row<T, int64_t>(call, [&](std::span<const T> row, std::span<int64_t> best) {
      find_best(row, best, call.integers[1] != 0);
    });
  });
}

// (x bool [n]) -> i64 [1 + n]: the number of true elements, and their positions. The rest of the
// result is not written.
Type nonzero_type(const Host& op, Operands in, Checks& /*checks*/) {
  Signature(op, in, 1, 0)
      .need(in[0].dtype == DType::kBool && in[0].rank() == 1, "a boolean vector");
  return {DType::kI64, {in[0].shape[0] + 1}};
}

void nonzero(const RoutineCall& call) {
  constexpr int64_t kWord = sizeof(uint64_t);
  const std::span<const uint8_t> flags = call.operands[0].elements<uint8_t>();
  const std::span<int64_t> result = call.result.mutable_elements<int64_t>();
  int64_t count = 0;
  for (int64_t first = 0; first < std::ssize(flags); first += kWord) {
    const int64_t end = std::min(first + kWord, std::ssize(flags));
    uint64_t word = 1;
    if (end - first == kWord) std::memcpy(&word, &flags[first], kWord);
    for (int64_t i = first; word != 0 && i < end; ++i) {
      result[1 + count] = i;
      count += flags[i] != 0 ? 1 : 0;
    }
  }
  result[0] = count;
}

// (x [n, m]; sorted) -> i64 [1 + 3n]: the number of distinct rows, then lists of n: where each of
// them first occurs, which of them each row is, and how often each occurs.
Type unique_type(const Host& op, Operands in, Checks& /*checks*/) {
  const Signature signature(op, in, 1, 1);
  signature.need(signature.rows_of_keys().rank() == 2, "a matrix");
  return {DType::kI64, {3 * in[0].shape[0] + 1}};
}

// Puts the rows in `order`, and gives each the first row that equals it.
template <class T>
void sort_rows(const Tensor& x, std::span<int64_t> order, std::span<int64_t> first_equal) {
  const int64_t width = x.shape()[1];
  const auto precedes = [&](int64_t i, int64_t j) {
    return std::ranges::lexicographical_compare(x.elements<T>().subspan(i * width, width),
                                                x.elements<T>().subspan(j * width, width),
                                                [](T a, T b) { return is_less(a, b); });
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order,
                    [&](int64_t i, int64_t j) { return i < j ? !precedes(j, i) : precedes(i, j); });
  for (size_t i = 0; i < order.size(); ++i) {
    const bool is_new = i == 0 || precedes(order[i - 1], order[i]);
    first_equal[order[i]] = is_new ? order[i] : first_equal[order[i - 1]];
  }
}

void unique(const RoutineCall& call) {
  const Tensor& x = call.operands[0];
  const int64_t n = x.shape()[0];
  const std::span<int64_t> order = call.scratch.take<int64_t>(n);
  const std::span<int64_t> first_equal = call.scratch.take<int64_t>(n);
  visit_keys(x.dtype(), [&]<class T>(T) { sort_rows<T>(x, order, first_equal); });
  if (call.integers[0] == 0) std::iota(order.begin(), order.end(), 0);

  const std::span<int64_t> result = call.result.mutable_elements<int64_t>();
  std::ranges::fill(result, 0);
  const std::span<int64_t> inverse = result.subspan(1 + n, n);
  for (const int64_t row : order) {
    const bool is_new = first_equal[row] == row;
    inverse[row] = is_new ? result[0]++ : inverse[first_equal[row]];
    if (is_new) result[1 + inverse[row]] = row;
    ++result[1 + 2 * n + inverse[row]];
  }
}

// (x i64 [rows, n], grams i64 [count, length + 1]; size, most skipped) -> f32 [rows, size]. The
// grams are sorted, and each ends in the place where its occurrences are counted.
Type count_grams_type(const Host& op, Operands in, Checks& /*checks*/) {
  const Signature signature(op, in, 2, 2);
  const auto is_matrix = [](const Type& type) {
    return type.dtype == DType::kI64 && type.rank() == 2;
  };
  signature.need(is_matrix(in[0]) && is_matrix(in[1]) && provably_at_most(2, in[1].shape[1]),
                 "two i64 matrices");
  signature.constant(1, 0, std::numeric_limits<int64_t>::max());
  return {DType::kF32, {in[0].shape[0], op.integers[0]}};
}

// The place of the gram items[0], items[step], .., or -1.
int64_t place_of(const Tensor& grams, const int64_t* items, int64_t step) {
  const int64_t length = grams.shape()[1] - 1;
  for (int64_t low = 0, high = grams.shape()[0]; low < high;) {
    const int64_t middle = std::midpoint(low, high);
    const int64_t* gram = &grams.elements<int64_t>()[middle * (length + 1)];
    int64_t i = 0;
    while (i < length && gram[i] == items[i * step]) ++i;
    if (i == length) return gram[length];
    if (gram[i] < items[i * step]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return -1;
}

void count_grams(const RoutineCall& call) {
  const Tensor& grams = call.operands[1];
  const int64_t gaps = grams.shape()[1] - 2;
  for_each_row<int64_t, float>(call, [&](std::span<const int64_t> row, std::span<float> counts) {
    std::ranges::fill(counts, 0);
    const int64_t most_skipped = gaps == 0 ? 0 : std::min(call.integers[1], std::ssize(row));
    for (int64_t step = 1; step <= most_skipped + 1; ++step) {
      for (int64_t i = 0; i + gaps * step < std::ssize(row); ++i) {
        const int64_t place = place_of(grams, &row[i], step);
        if (place >= 0 && place < std::ssize(counts)) ++counts[place];
      }
    }
  });
}

}  // namespace

std::vector<Routine> ordering_routines() {
  return {
      {"count_grams", count_grams_type, count_grams},
      {"extreme_position", extreme_position_type, extreme_position},
      {"nonzero", nonzero_type, nonzero},
      {"top_k", top_k_type, top_k},
      {"unique", unique_type, unique},
  };
}

}  // namespace quench
