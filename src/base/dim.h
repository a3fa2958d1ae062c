// Sizes that may be unknown until a model runs.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "quench/tensor.h"

namespace quench {

// The value of each symbol in one run.
using Bindings = std::map<std::string, int64_t, std::less<>>;

struct Term;

// An integer polynomial over symbols, floor divisions, minima, maxima and broadcasts, kept in one
// canonical form. Symbols are never negative. `==` compares forms, so it means "provably equal":
// two Dims that differ may still have the same value in a run.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)

  static Dim symbol(std::string name);

  bool is_constant() const { return terms_ == nullptr; }
  // The value of a constant; of any other Dim, its constant term.
  int64_t constant() const { return constant_; }
  // The name, if this is exactly one symbol.
  const std::string* symbol_name() const;

  int64_t evaluate(const Bindings& bindings) const;
  void collect_symbols(std::set<std::string>& symbols) const;

  // The polynomial without its constant term, for the code that implements Dim.
  std::span<const Term> terms() const;
  static Dim from_terms(std::vector<Term> terms, int64_t constant);

  friend bool operator==(const Dim& a, const Dim& b);

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

// What a polynomial cannot see into.
struct Atom {
  enum class Kind { kSymbol, kFloorDiv, kMin, kMax, kBroadcast };
  Kind kind = Kind::kSymbol;
  std::string name;
  std::vector<Dim> arguments;
};

// A coefficient times a sorted, non-empty list of atoms.
struct Term {
  int64_t coefficient = 1;
  std::vector<Atom> factors;
};

// An arbitrary total order of forms, for sorting; it says nothing about values.
std::strong_ordering compare_forms(const Dim& a, const Dim& b);

// The atom that `dim` consists of, if it is exactly one of this kind.
const Atom* as_atom(const Dim& dim, Atom::Kind kind);
Dim from_atom(Atom atom);

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);

// a / b, if that is a polynomial which can be found term by term.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
// Rounds down. Where b turns out to be 0, the result is 0, or what cancelling b leaves.
Dim floor_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
// The size that two sizes broadcast to, given that they are equal or that one of them is 1.
Dim broadcast_size(const Dim& a, const Dim& b);

// True only if a <= b whatever the symbols are.
bool provably_at_most(const Dim& a, const Dim& b);

// As in "768*batch + min(512, tokens)".
std::string to_string(const Dim& dim);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
Shape to_shape(std::span<const int64_t> extents);
Extents evaluate(std::span<const Dim> dims, const Bindings& bindings);
// The extents, if all are constant.
std::optional<Extents> static_extents(std::span<const Dim> dims);
std::string to_string(std::span<const Dim> dims);

}  // namespace quench
