// The canonical form and the ring operations. dim_bounds.cpp has what needs inequalities.
#include "base/dim.h"

#include <algorithm>
#include <iterator>

#include "base/checked.h"
#include "base/text.h"

namespace quench {
namespace {

// Real shapes have a handful. The cap keeps repeated squaring in a model from exhausting memory.
constexpr size_t kMostTerms = 256;

template <class Items, class Compare>
std::strong_ordering compare_lists(const Items& a, const Items& b, const Compare& compare) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(), compare);
}

std::strong_ordering compare_atoms(const Atom& a, const Atom& b) {
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.kind == Atom::Kind::kSymbol) return a.name <=> b.name;
  return compare_lists(a.arguments, b.arguments, compare_forms);
}

bool atom_less(const Atom& a, const Atom& b) { return std::is_lt(compare_atoms(a, b)); }

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return compare_lists(a.factors, b.factors, compare_atoms);
}

// All terms, with the constant as one that has no factors.
std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(dim.terms().begin(), dim.terms().end());
  if (dim.constant() != 0) terms.push_back({dim.constant(), {}});
  return terms;
}

std::optional<Term> divide_terms(const Term& a, const Term& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::includes(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                     atom_less)) {
    return std::nullopt;
  }
  Term quotient;
  quotient.coefficient =
      b.coefficient == -1 ? checked_multiply(a.coefficient, -1) : a.coefficient / b.coefficient;
  std::set_difference(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                      std::back_inserter(quotient.factors), atom_less);
  return quotient;
}

int64_t evaluate_atom(const Atom& atom, const Bindings& bindings) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const auto found = bindings.find(atom.name);
    if (found == bindings.end()) {
      fail(ErrorCode::kInvalidModel, "no input gives the size {}", atom.name);
    }
    return found->second;
  }
  Dim result = atom.arguments[0].evaluate(bindings);
  for (const Dim& argument : std::span(atom.arguments).subspan(1)) {
    const Dim next = argument.evaluate(bindings);
    if (atom.kind == Atom::Kind::kFloorDiv) result = floor_div(result, next);
    if (atom.kind == Atom::Kind::kMin) result = min(result, next);
    if (atom.kind == Atom::Kind::kMax) result = max(result, next);
    if (atom.kind == Atom::Kind::kBroadcast && result == 1) result = next;
  }
  return result.constant();
}

std::string atom_text(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) return atom.name;
  constexpr std::string_view kNames[] = {"", "floor_div", "min", "max", "broadcast"};
  return fmt::format("{}({})", kNames[static_cast<int>(atom.kind)],
                     join(atom.arguments, ", ", [](const Dim& dim) { return to_string(dim); }));
}

}  // namespace

Dim Dim::symbol(std::string name) { return from_atom({Atom::Kind::kSymbol, std::move(name), {}}); }

Dim from_atom(Atom atom) { return Dim::from_terms({{1, {std::move(atom)}}}, 0); }

Dim Dim::from_terms(std::vector<Term> terms, int64_t constant) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return std::is_lt(compare_factors(a, b)); });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.empty() && std::is_eq(compare_factors(merged.back(), term))) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Dim result(constant);
  if (merged.empty()) return result;
  const auto too_long = [](const Term& term) { return term.factors.size() > kMostTerms; };
  if (merged.size() > kMostTerms || std::any_of(merged.begin(), merged.end(), too_long)) {
    fail(ErrorCode::kUnsupported, "a size is a polynomial of more than {} terms or factors",
         kMostTerms);
  }
  result.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  return result;
}

std::span<const Term> Dim::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

const Atom* as_atom(const Dim& dim, Atom::Kind kind) {
  if (dim.constant() != 0 || dim.terms().size() != 1) return nullptr;
  const Term& term = dim.terms()[0];
  const bool matches =
      term.coefficient == 1 && term.factors.size() == 1 && term.factors[0].kind == kind;
  return matches ? term.factors.data() : nullptr;
}

const std::string* Dim::symbol_name() const {
  const Atom* atom = as_atom(*this, Atom::Kind::kSymbol);
  return atom != nullptr ? &atom->name : nullptr;
}

int64_t Dim::evaluate(const Bindings& bindings) const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t value = term.coefficient;
    for (const Atom& atom : term.factors)
      value = checked_multiply(value, evaluate_atom(atom, bindings));
    sum = checked_add(sum, value);
  }
  return sum;
}

void Dim::collect_symbols(std::set<std::string>& symbols) const {
  for (const Term& term : terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::Kind::kSymbol) symbols.insert(atom.name);
      for (const Dim& argument : atom.arguments) argument.collect_symbols(symbols);
    }
  }
}

std::strong_ordering compare_forms(const Dim& a, const Dim& b) {
  if (a.terms().data() != b.terms().data()) {
    const auto order = compare_lists(a.terms(), b.terms(), [](const Term& x, const Term& y) {
      const auto factors = compare_factors(x, y);
      return std::is_eq(factors) ? x.coefficient <=> y.coefficient : factors;
    });
    if (!std::is_eq(order)) return order;
  }
  return a.constant() <=> b.constant();
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || std::is_eq(compare_forms(a, b)));
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Dim::from_terms(std::move(terms), checked_add(a.constant(), b.constant()));
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant(), b.constant());
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const std::vector<Term> b_terms = all_terms(b);
  for (const Term& x : all_terms(a)) {
    for (const Term& y : b_terms) {
      Term& term = terms.emplace_back();
      term.coefficient = checked_multiply(x.coefficient, y.coefficient);
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors), atom_less);
    }
  }
  return Dim::from_terms(std::move(terms), 0);
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == 1 || a == 0) return a;
  // Long division. Each round cancels the term of highest degree, so few rounds are ever needed.
  const auto leading = [](const Dim& dim) {
    const std::vector<Term> terms = all_terms(dim);
    return *std::max_element(terms.begin(), terms.end(), [](const Term& x, const Term& y) {
      if (x.factors.size() != y.factors.size()) return x.factors.size() < y.factors.size();
      return std::is_gt(compare_factors(x, y));
    });
  };
  const Term divisor = leading(b);
  Dim quotient = 0;
  Dim rest = a;
  for (size_t round = 0; round < kMostTerms && rest != 0; ++round) {
    const std::optional<Term> term = divide_terms(leading(rest), divisor);
    if (!term) return std::nullopt;
    const Dim part = Dim::from_terms({*term}, 0);
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.constant());
  std::string text;
  for (const Term& term : all_terms(dim)) {
    std::string number = std::to_string(term.coefficient);
    if (term.coefficient < 0) number.erase(0, 1);
    if (term.coefficient < 0) text += text.empty() ? "-" : " - ";
    if (term.coefficient > 0 && !text.empty()) text += " + ";
    if (term.factors.empty()) text += number;
    if (!term.factors.empty() && number != "1") text += number + "*";
    text += join(term.factors, "*", atom_text);
  }
  return text;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Shape to_shape(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }

Extents evaluate(std::span<const Dim> dims, const Bindings& bindings) {
  Extents extents;
  extents.reserve(dims.size());
  for (const Dim& dim : dims) extents.push_back(dim.evaluate(bindings));
  return extents;
}

std::optional<Extents> static_extents(std::span<const Dim> dims) {
  const bool known = std::all_of(dims.begin(), dims.end(), std::mem_fn(&Dim::is_constant));
  return known ? std::optional(evaluate(dims, {})) : std::nullopt;
}

std::string to_string(std::span<const Dim> dims) {
  return "[" + join(dims, ", ", [](const Dim& dim) { return to_string(dim); }) + "]";
}

}  // namespace quench
