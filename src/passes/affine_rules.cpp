#include "passes/affine_rules.h"

#include "ir/compose.h"
#include "ir/match.h"

namespace quench {
namespace {

using enum ScalarOp;

struct WithConstant {
  Value x;
  // Of rank 1.
  Value constant;
};

std::optional<WithConstant> with_column_constant(Value value, ScalarOp op) {
  if (value.dtype() != DType::kF32) return std::nullopt;
  for (const auto& [x, other] : either_order(value, op)) {
    if (auto columns = constant_per_column(other))
      return WithConstant{x, value.builder().constant(*columns)};
  }
  return std::nullopt;
}

struct AffineNorm {
  Value norm;
  Value gain;
  // May be missing.
  Value bias;
  bool has_other_users = false;
};

std::optional<AffineNorm> as_affine_norm(const Match& m, Value value) {
  const std::optional<WithConstant> biased = with_column_constant(value, kAdd);
  const Value scaled = biased ? biased->x : value;
  const std::optional<WithConstant> gained = with_column_constant(scaled, kMultiply);
  if (!gained || gained->x.as<LayerNorm>() == nullptr) return std::nullopt;
  return AffineNorm{gained->x, gained->constant, biased ? biased->constant : Value(),
                    !m.has_one_user(value) || !m.has_one_user(scaled)};
}

}  // namespace

Rewrite merge_biases(const Match& m) {
  const std::optional<WithConstant> outer = with_column_constant(m.root, kAdd);
  if (!outer || !m.has_one_user(outer->x)) return {};
  const std::optional<WithConstant> inner = with_column_constant(outer->x, kAdd);
  if (!inner || !is_any<MatMul, Conv>(inner->x.node().op)) return {};
  return inner->x + (inner->constant + outer->constant);
}

Rewrite fold_scale_into_norm(const Match& m) {
  const std::optional<WithConstant> scale = with_column_constant(m.root, kMultiply);
  const std::optional<AffineNorm> norm = scale ? as_affine_norm(m, scale->x) : std::nullopt;
  if (!norm) return {};
  if (norm->has_other_users) return declined("the unscaled result is also used");
  const Value result = norm->norm * (norm->gain * scale->constant);
  return norm->bias ? result + norm->bias * scale->constant : result;
}

Rewrite fold_shift_into_norm(const Match& m) {
  if (!m.root.is(kSubtract)) return {};
  const std::optional<Tensor> shift = constant_per_column(m.root.operand(1));
  const std::optional<AffineNorm> norm =
      shift ? as_affine_norm(m, m.root.operand(0)) : std::nullopt;
  if (!norm) return {};
  if (norm->has_other_users) return declined("the unshifted result is also used");
  const Value columns = m.root.builder().constant(*shift);
  return norm->norm * norm->gain + (norm->bias ? norm->bias - columns : columns * -1);
}

Rewrite fold_norm_gain_into_weights(const Match& m) {
  if (m.root.as<MatMul>() == nullptr) return {};
  const Value weights = m.root.operand(1);
  if (weights.rank() != 2 || plain_constant(weights) == nullptr) return {};
  const std::optional<AffineNorm> norm = as_affine_norm(m, m.root.operand(0));
  if (!norm) return {};
  if (norm->has_other_users) return declined("the norm's result is also used elsewhere");
  if (!m.has_one_user(weights)) return declined("the weights are also used elsewhere");
  const Value result = matmul(norm->norm, weights * reshape(norm->gain, {weights.dim(0), 1}));
  return norm->bias ? result + matmul(norm->bias, weights) : result;
}

}  // namespace quench
