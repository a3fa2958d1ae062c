#include <algorithm>

#include "base/arrays.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/windows.h"
#include "passes/quantized/absorb_quantization.h"
#include "passes/quantized/quantization_rules.h"

namespace quench {
namespace {

using enum DType;

// The operands of a Dequantize. The zero point is a float.
struct Stored {
  Value values;
  Value scale;
  Value zero_point;
};

// If `x` is dequantized to f32, with scales that vary only along axes for which `may_vary` holds,
// and there with every element.
std::optional<Stored> stored_form(Value x, const std::function<bool(int axis)>& may_vary) {
  const auto* op = x.as<Dequantize>();
  if (op == nullptr || x.dtype() != kF32) return std::nullopt;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.operand(1).dim(axis) != 1 && (op->blocks[axis] != 1 || !may_vary(axis)))
      return std::nullopt;
  }
  return Stored{x.operand(0), x.operand(1), cast(x.operand(2), kF32)};
}

// The same numbers as bytes of the other signedness.
Stored with_other_sign(const Stored& x) {
  const bool is_signed = x.values.dtype() == kI8;
  const double shift = is_signed ? 128 : -128;
  Value values = x.values;
  if (const auto* constant = values.as<Const>())
    values = values.builder().constant(constant->plain());
  return {cast(cast(values, kF32) + shift, is_signed ? kU8 : kI8), x.scale, x.zero_point + shift};
}

// f32 [runs, N]: the sums down each of that many equal runs of rows.
Value column_sums(Value weights, int64_t runs) {
  const Tensor plain = weights.as<Const>()->plain();
  const int64_t depth = plain.shape()[0];
  const int64_t columns = plain.shape()[1];
  std::vector<int64_t> sums(runs * columns);
  const int8_t* row = plain.elements<int8_t>().data();
  for (int64_t k = 0; k < depth; ++k, row += columns) {
    int64_t* run = sums.data() + k / (depth / runs) * columns;
    for (int64_t j = 0; j < columns; ++j) run[j] += row[j];
  }
  return weights.builder().constant(integer_tensor_of(kF32, {runs, columns}, sums));
}

bool is_chain_bounded(Value q) {
  if (q.as<Quantize>() == nullptr) return false;
  const Value scale = q.operand(1);
  return scale.as<RowScale>() != nullptr && scale.as<RowScale>()->chain_bounded &&
         scale.operand(0) == q.operand(0) && uniform_value(q.operand(2)) == 128;
}

// A MatMul or a Conv, to be made anew for other operands.
class Product {
 public:
  explicit Product(Value result) : result_(result), conv_(result.as<Conv>()) {}

  bool is_depthwise() const {
    return conv_ != nullptr &&
           quench::is_depthwise(*conv_, result_.operand(0).shape(), result_.operand(1).shape());
  }

  // Whether no sum runs along that axis of the activations.
  bool keeps_apart(int axis) const {
    const bool is_last = axis == result_.rank() - 1;
    return conv_ == nullptr ? !is_last : axis == 0 || (is_last && is_depthwise());
  }

  Value in_floats(Value a, Value weights) const { return of(a, weights, {.in_f32 = true}); }

  bool suits_integers(const Stored& a, const Stored& w) const {
    if (!is_integer(a.values.dtype()) || size_of(a.values.dtype()) != 1) return false;
    if (conv_ == nullptr) return true;
    return conv_->sliding.kernel.size() <= 3 && static_extents(conv_->sliding.kernel) &&
           (conv_->groups == 1 || uniform_value(w.zero_point) == 0) &&
           (!is_depthwise() || provably_at_most(w.values.dim(0), kMostDepthwiseTaps));
  }

  // The sum of (a - its zero point) * (w - its zero point), as floats.
  Value in_integers(const Stored& a, const Stored& w) const {
    const Value sums = centred(a, w.values);
    if (uniform_value(w.zero_point) == 0) return sums;
    Builder& b = sums.builder();
    if (conv_ == nullptr)
      return sums - row_reduce(ScalarOp::kAdd, cast(a.values, kF32) - a.zero_point) * w.zero_point;
    const int64_t depth = w.values.dim(0).constant();
    const Value ones = b.constant(integer_tensor_of(kI8, {depth, 1}, Extents(depth, 1)));
    return sums - centred(a, ones) * w.zero_point;
  }

 private:
  Value of(Value a, Value weights, const Summing& summing) const {
    const Op op = conv_ != nullptr ? Op(Conv{conv_->sliding, conv_->groups, summing})
                                   : Op(MatMul{!summing.in_f32 && is_chain_bounded(a), summing});
    return a.builder().add(op, {a, weights});
  }

  // Zero points that vary, or that are known only in the run, are made up for afterwards.
  Value centred(const Stored& a, Value weights) const {
    if (const std::optional<double> known = uniform_value(a.zero_point))
      return cast(of(a.values, weights, {.zero_point = static_cast<int64_t>(*known)}), kF32);
    const Summing usual;
    const Value excess = a.zero_point + -static_cast<double>(usual.zero_point);
    // Made first, so that the difference joins the product's step and not this one's.
    const Value correction = excess * weights_met(weights);
    return cast(of(a.values, weights, usual), kF32) - correction;
  }

  // For each result, the sum of the weights that do not fall on padding.
  Value weights_met(Value weights) const {
    const auto is_zero = [](const Dim& pad) { return pad == 0; };
    if (conv_ == nullptr || std::ranges::all_of(conv_->sliding.pads, is_zero))
      return column_sums(weights, 1);
    Shape plane = result_.operand(0).shape();
    plane.front() = plane.back() = 1;
    Builder& b = weights.builder();
    return b.add(Conv{conv_->sliding},
                 {broadcast_to(b.scalar(kF32, 1), plane),
                  column_sums(weights, product(conv_->sliding.kernel).constant())});
  }

  Value result_;
  const Conv* conv_;
};

// Constant scales make one factor.
Value scaled(Value sums, Value of_activations, Value of_weights) {
  return plain_constant(of_activations) != nullptr ? sums * (of_activations * of_weights)
                                                   : sums * of_activations * of_weights;
}

}  // namespace

Rewrite multiply_stored_values(const Match& m) {
  if (!is_any<MatMul, Conv>(m.root.node().op) || m.root.operand(1).rank() != 2) return {};
  std::optional<Stored> w = stored_form(m.root.operand(1), [](int axis) { return axis == 1; });
  if (!w || w->values.as<Const>() == nullptr || size_of(w->values.dtype()) != 1) return {};
  if (w->values.dtype() == kU8) w = with_other_sign(*w);

  const Product product(m.root);
  const Value x = m.root.operand(0);
  std::optional<Stored> a = stored_form(x, [&](int axis) { return product.keeps_apart(axis); });
  if (a && w->values.dtype() == kI8 && product.suits_integers(*a, *w)) {
    if (a->values.dtype() == kI8) a = with_other_sign(*a);
    return scaled(product.in_integers(*a, *w), a->scale, w->scale);
  }
  if (uniform_value(w->zero_point) != 0) return declined("the weights have a zero point");
  if (a && a->values.dtype() == kE4M3 && uniform_value(a->zero_point) == 0)
    return scaled(product.in_floats(a->values, w->values), a->scale, w->scale);
  return product.in_floats(x, w->values) * w->scale;
}

}  // namespace quench
