// Dims as arithmetic on i64 vectors of one element.
#include "base/arrays.h"
#include "onnx/export/emitter.h"

namespace quench::onnx {

std::string Emitter::sizes(const Shape& dims) {
  if (const std::optional<Extents> known = static_extents(dims))
    return constant(integer_tensor_of(DType::kI64, {std::ssize(dims)}, *known));
  Names parts;
  for (const Dim& dim : dims) parts.push_back(formula(dim));
  return parts.size() == 1 ? parts[0] : add("Concat", parts, {{"axis", 0}});
}

std::string Emitter::size(const Dim& dim) {
  if (dim.is_constant()) return constant(integer_tensor_of(DType::kI64, {}, {{dim.constant()}}));
  return add("Squeeze", {formula(dim), sizes({0})});
}

std::string Emitter::formula(const Dim& dim) {
  std::string sum = dim.is_constant() || dim.constant() != 0 ? sizes({dim.constant()}) : "";
  for (const Term& term : dim.terms()) {
    std::string product = term.coefficient != 1 ? sizes({term.coefficient}) : "";
    for (const Atom& atom : term.factors)
      product = product.empty() ? formula(atom) : add("Mul", {product, formula(atom)});
    sum = sum.empty() ? product : add("Add", {sum, product});
  }
  return sum;
}

std::string Emitter::formula(const Atom& atom) {
  using enum Atom::Kind;
  if (atom.kind == kSymbol) {
    if (const std::string* known = find(&Emitter::symbols_, atom.name)) return *known;
    fail(ErrorCode::kUnsupported, "no tensor's shape gives the size {}", atom.name);
  }
  Names arguments;
  for (const Dim& argument : atom.arguments) arguments.push_back(formula(argument));
  if (atom.kind == kMin || atom.kind == kMax)
    return add(atom.kind == kMin ? "Min" : "Max", arguments);
  if (atom.kind == kBroadcast) {
    std::string line = scalar(DType::kU8, 0);
    for (const std::string& length : arguments) line = add("Expand", {line, length});
    return add("Shape", {line});
  }
  // Div rounds towards zero, and fails on a divisor of 0.
  std::string result = arguments[0];
  std::string divisor = arguments[1];
  if (!provably_at_most(1, atom.arguments[1])) {
    const std::string is_zero = add("Equal", {divisor, sizes({0})});
    result = add("Where", {is_zero, sizes({0}), result});
    divisor = add("Where", {is_zero, sizes({1}), divisor});
  }
  if (!provably_at_most(0, atom.arguments[0]) || !provably_at_most(0, atom.arguments[1]))
    result = add("Sub", {result, add("Mod", {result, divisor})});
  return add("Div", {result, divisor});
}

}  // namespace quench::onnx
