// Inequalities between Dims, and the operations that simplify through them.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checked.h"
#include "base/dim.h"

namespace quench {
namespace {

using Kind = Atom::Kind;

// Exact for 64-bit integers on x86-64 and Arm64 Linux, and has infinities.
using Bound = long double;
constexpr Bound kInfinity = std::numeric_limits<Bound>::infinity();

// Arguments are shared, but printing and comparing walk them as a tree.
constexpr size_t kMostAtoms = 2000;

struct Interval {
  Bound low;
  Bound high;
};

Interval bounds(const Dim& dim);

Interval multiply(const Interval& a, const Interval& b) {
  const auto times = [](Bound x, Bound y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval bounds(const Atom& atom) {
  if (atom.kind == Kind::kSymbol) return {0, kInfinity};
  Interval result = bounds(atom.arguments[0]);
  for (const Dim& argument : std::span(atom.arguments).subspan(1)) {
    const Interval next = bounds(argument);
    if (atom.kind != Kind::kFloorDiv) {
      const bool highest_low = atom.kind == Kind::kMax;
      const bool lowest_high = atom.kind == Kind::kMin;
      result = {highest_low ? std::max(result.low, next.low) : std::min(result.low, next.low),
                lowest_high ? std::min(result.high, next.high) : std::max(result.high, next.high)};
    } else if (argument.is_constant() && next.low > 0) {
      result = {std::floor(result.low / next.low), std::floor(result.high / next.low)};
    } else if (result.low >= 0 && next.low >= 0) {
      result.low = 0;
    } else {
      result = {-kInfinity, kInfinity};
    }
  }
  return result;
}

Interval bounds(const Dim& dim) {
  const auto exactly = [](int64_t value) { return Interval{Bound(value), Bound(value)}; };
  Interval sum = exactly(dim.constant());
  for (const Term& term : dim.terms()) {
    Interval value = exactly(term.coefficient);
    for (const Atom& atom : term.factors) value = multiply(value, bounds(atom));
    sum = {sum.low + value.low, sum.high + value.high};
  }
  return sum;
}

// Replaces one minimum, maximum or division that stands alone in a term by what bounds it.
bool provably_not_negative(const Dim& dim, int depth) {
  if (bounds(dim).low >= 0) return true;
  if (depth == 0) return false;
  for (const Term& term : dim.terms()) {
    const Atom& atom = term.factors[0];
    if (term.factors.size() != 1 || atom.kind == Kind::kSymbol) continue;
    const Dim rest = dim - Dim::from_terms({term}, 0);
    if (atom.kind == Kind::kFloorDiv) {
      const Dim& divisor = atom.arguments[1];
      if (!divisor.is_constant() || divisor.constant() <= 0) continue;
      // n - (d - 1) <= d * floor(n / d) <= n
      const Dim bound = term.coefficient > 0 ? atom.arguments[0] - divisor + 1 : atom.arguments[0];
      return provably_not_negative(rest * divisor + bound * term.coefficient, depth - 1);
    }
    const auto holds = [&](const Dim& argument) {
      return provably_not_negative(rest + argument * term.coefficient, depth - 1);
    };
    const bool one_is_enough = atom.kind == (term.coefficient > 0 ? Kind::kMax : Kind::kMin);
    return one_is_enough ? std::any_of(atom.arguments.begin(), atom.arguments.end(), holds)
                         : std::all_of(atom.arguments.begin(), atom.arguments.end(), holds);
  }
  return false;
}

size_t count_atoms(const Dim& dim) {
  size_t count = 0;
  for (const Term& term : dim.terms()) {
    for (const Atom& atom : term.factors) {
      ++count;
      for (const Dim& argument : atom.arguments) count += count_atoms(argument);
    }
  }
  return count;
}

Dim opaque(Kind kind, std::vector<Dim> arguments) {
  Dim result = from_atom({kind, {}, std::move(arguments)});
  if (count_atoms(result) > kMostAtoms) {
    fail(ErrorCode::kUnsupported, "a size is an expression of more than {} parts", kMostAtoms);
  }
  return result;
}

// A minimum, maximum or broadcast: nested ones are flattened, and arguments that cannot decide the
// result are dropped.
template <class Dominates>
Dim combine(Kind kind, const Dim& a, const Dim& b, const Dominates& dominates) {
  if (dominates(a, b)) return a;
  if (dominates(b, a)) return b;
  std::vector<Dim> kept;
  for (const Dim& side : {a, b}) {
    const Atom* nested = as_atom(side, kind);
    for (const Dim& next : nested != nullptr ? nested->arguments : std::vector{side}) {
      const auto beats_next = [&](const Dim& old) { return dominates(old, next); };
      if (std::any_of(kept.begin(), kept.end(), beats_next)) continue;
      std::erase_if(kept, [&](const Dim& old) { return dominates(next, old); });
      kept.push_back(next);
    }
  }
  if (kept.size() == 1) return kept[0];
  std::sort(kept.begin(), kept.end(),
            [](const Dim& x, const Dim& y) { return std::is_lt(compare_forms(x, y)); });
  return opaque(kind, std::move(kept));
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == -1) return checked_multiply(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace

bool provably_at_most(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() <= b.constant();
  if (a.is_constant() && bounds(b).low >= Bound(a.constant())) return true;
  // Huge constants stand for "no limit" in models, and subtracting them could overflow.
  constexpr Bound kHuge = 0x1p48L;
  if (std::abs(Bound(a.constant())) > kHuge || std::abs(Bound(b.constant())) > kHuge) return false;
  return provably_not_negative(b - a, 4);
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.constant(), b.constant());
  if (const std::optional<Dim> quotient = exact_div(a, b)) return *quotient;
  if (!b.is_constant()) return opaque(Kind::kFloorDiv, {a, b});
  if (b.constant() < 0) return floor_div(-a, -b);
  // Whole multiples of the divisor come out, so that (n + 16) / 16 and n / 16 + 1 have one form.
  const int64_t divisor = b.constant();
  std::vector<Term> whole;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0)
      whole.push_back({term.coefficient / divisor, term.factors});
  }
  Dim outside = Dim::from_terms(std::move(whole), floor_quotient(a.constant(), divisor));
  const Dim inside = a - outside * divisor;
  const Interval range = bounds(inside);
  if (range.low >= 0 && range.high < Bound(divisor)) return outside;
  return outside + opaque(Kind::kFloorDiv, {inside, divisor});
}

Dim min(const Dim& a, const Dim& b) { return combine(Kind::kMin, a, b, provably_at_most); }

Dim max(const Dim& a, const Dim& b) {
  return combine(Kind::kMax, a, b,
                 [](const Dim& x, const Dim& y) { return provably_at_most(y, x); });
}

Dim broadcast_size(const Dim& a, const Dim& b) {
  return combine(Kind::kBroadcast, a, b, [](const Dim& x, const Dim& y) {
    if (x == y || y == 1) return true;
    if (x.is_constant()) return x != 1;
    // y = min(x, n), a table of positions cut to the input's length, is x or 1 wherever it fits.
    const Atom* cut = as_atom(y, Kind::kMin);
    if (cut == nullptr || std::ranges::count(cut->arguments, x) == 0) return false;
    // Unless the table is empty: then x = 1 broadcasts to 0.
    const auto harmless = [&](const Dim& n) { return n == x || provably_at_most(1, n); };
    return std::ranges::all_of(cut->arguments, harmless);
  });
}

}  // namespace quench
