// Rewrites what the kernels cannot take, or could take only slowly, into what they can.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arrays.h"
#include "base/checked.h"
#include "cuda/attention/attention.h"
#include "cuda/products/product.h"
#include "cuda/step.h"
#include "ir/compose.h"
#include "ir/decompose.h"
#include "ir/rebuild.h"
#include "passes/fusion/copy_rules.h"

namespace quench::cuda {
namespace {

using Operands = std::span<const Value>;

// Shorter sums are not worth a copy.
constexpr int64_t kShortestSum = 16;
constexpr int kFirstWithFp8 = 89;

Value copy(Value x) { return map(ScalarOp::kCopy, x); }

// Whether, at all sizes, its last axis is dense and starts on a multiple of 16 bytes.
bool has_aligned_lines(Value x) {
  const std::optional<Access> access = access_of(x.builder().graph(), x.id());
  const Dim chunk = 16 / bytes_of(x.dtype());
  if (!access || access->strides.back() != 1 || !exact_div(access->offset, chunk)) return false;
  for (int axis = 0; axis + 1 < x.rank(); ++axis) {
    const Dim& stride = access->strides[axis];
    if (x.dim(axis) != 1 && !(exact_div(stride, chunk) && provably_at_most(0, stride)))
      return false;
  }
  return true;
}

bool is_dense_vector(Value x) {
  const std::optional<Access> access = access_of(x.builder().graph(), x.id());
  return access && access->strides[0] == 1;
}

// Kernels take two axes of batches.
Value with_few_axes(Value x) {
  const auto batches = std::span(x.shape()).first(x.rank() - 2);
  if (std::ssize(batches) - std::ranges::count(batches, 1) <= 2) return x;
  const std::optional<Access> access = access_of(x.builder().graph(), x.id());
  return access && access->then(Reshape{{product(batches), x.dim(-2), x.dim(-1)}}) ? x : copy(x);
}

// [K, N] with `more` rows of zeros, in the order of weight_layout().
Value as_weights(Value w, int64_t more) {
  if (const auto* constant = w.as<Const>()) {
    if (more == 0) return w;
    const Tensor zeros(w.dtype(), {more, w.dim(1).constant()});
    return w.builder().constant(concatenate({{constant->plain(), zeros}}, 0));
  }
  const Value lines = swap_last_axes(w);
  if (more > 0) return swap_last_axes(pad(lines, 1, 0, more));
  const bool fits = has_aligned_lines(lines) &&
                    access_of(w.builder().graph(), lines.id())->strides[0] == w.dim(0);
  return fits ? w : swap_last_axes(copy(lines));
}

// i32 [N]: `factor` times the sum of each column of i8 weights.
Tensor column_sums(const Const& weights, const Extents& shape, int64_t factor) {
  const Layout layout = weight_layout(DType::kI8, shape);
  const Tensor lines = weights.layout == layout ? weights.stored : pack(weights.plain(), layout);
  std::vector<int64_t> sums;
  for (int64_t column = 0; column < shape[1]; ++column) {
    const auto line = lines.elements<int8_t>().subspan(column * shape[0], shape[0]);
    sums.push_back(factor * std::accumulate(line.begin(), line.end(), int64_t{0}));
  }
  return integer_tensor_of(DType::kI32, {shape[1]}, sums);
}

bool can_use_tensor_cores(const MatMul& op, Value a, Value w, bool tf32) {
  if (w.rank() != 2 || !static_extents(w.shape()) || w.dim(0).constant() < kShortestSum ||
      !has_tensor_cores_for(a.dtype(), tf32)) {
    return false;
  }
  const bool is_constant = w.as<Const>() != nullptr;
  if (a.dtype() == DType::kU8)
    return w.dtype() == DType::kI8 && (is_constant || op.summing.zero_point == 0);
  return is_float(a.dtype()) &&
         (w.dtype() == a.dtype() || (is_constant && size_of(w.dtype()) < size_of(a.dtype())));
}

Value adapt_product(MatMul op, Value a, Value w, const Gpu& gpu, bool tf32) {
  Builder& b = a.builder();
  // The step that makes them widens them once, where each tile of the product would again.
  if (a.dtype() == DType::kE4M3 && op.summing.in_f32 && w.as<Const>() != nullptr &&
      gpu.architecture < kFirstWithFp8)
    a = cast(a, DType::kF16);
  if (!can_use_tensor_cores(op, a, w, tf32)) return b.add(op, {with_few_axes(a), with_few_axes(w)});
  const Extents shape = evaluate(w.shape(), {});
  const int64_t more = round_up(shape[0], 16 / bytes_of(a.dtype())) - shape[0];
  if (more > 0) a = pad(a, a.rank() - 1, 0, more);
  // Tensor cores know no zero point: sum((a - z) * w) = sum(a * w) - z * sum(w).
  const int64_t zero_point = a.dtype() == DType::kU8 ? std::exchange(op.summing.zero_point, 0) : 0;
  const Value sums =
      b.add(op, {has_aligned_lines(a) ? with_few_axes(a) : copy(a), as_weights(w, more)});
  return zero_point == 0 ? sums : sums - b.constant(column_sums(*w.as<Const>(), shape, zero_point));
}

// Heads of odd sizes get zeros at their ends.
Value adapt_attention(const Op& whole, const quench::Attention& op, Operands operands) {
  constexpr int64_t kHeadStep = 8;
  const auto fits = [](Value x) {
    return x.dim(3).is_constant() && is_head_size(round_up(x.dim(3).constant(), kHeadStep));
  };
  const DType dtype = operands[0].dtype();
  if (!fits(operands[0]) || !fits(operands[2]) || (dtype != DType::kF32 && !is_half(dtype)) ||
      !std::isfinite(static_cast<float>(op.scale + op.softcap))) {
    const Value defined = decompose(whole, operands);
    if (defined.as<quench::Attention>() == nullptr) return defined;
    std::vector<Value> dense;
    for (const ValueId input : defined.node().inputs) dense.emplace_back(defined.builder(), input);
    return decompose(op, dense);
  }
  std::vector<Value> read(operands.begin(), operands.end());
  for (Value& x : std::span(read).first(3)) {
    x = pad(x, 3, 0, round_up(x.dim(3).constant(), kHeadStep) - x.dim(3));
  }
  if (read[1].dtype() != read[2].dtype() || !has_aligned_lines(read[1]) ||
      !has_aligned_lines(read[2])) {
    for (Value& x : std::span(read).subspan(1, 2)) x = cast(x, dtype);
  }
  for (Value& x : std::span(read).first(3)) x = has_aligned_lines(x) ? x : copy(x);
  for (Value& x : read) x = x.rank() == 1 && !is_dense_vector(x) ? copy(x) : x;
  return slice(operands[0].builder().add(whole, read), {3, 0, operands[2].dim(3)});
}

// Attention's epilogue has the heads side by side, as the next product reads them.
Value cast_after_reshape(const Op& reshape, Value x) {
  if (x.as<Cast>() == nullptr || !is_attention(x.operand(0).node().op)) return {};
  return cast(x.builder().add(reshape, {x.operand(0)}), x.dtype());
}

Value adapt(const Node& node, Operands operands, const Gpu& gpu, bool tf32) {
  if (const auto* op = node.as<MatMul>())
    return adapt_product(*op, operands[0], operands[1], gpu, tf32);
  if (const auto* op = node.as<quench::Attention>()) return adapt_attention(node.op, *op, operands);
  if (const auto* op = node.as<RaggedAttention>())
    return adapt_attention(node.op, op->attention, operands);
  if (node.as<GroupedMatMul>() != nullptr) {
    const Value x = has_aligned_lines(operands[0]) ? with_few_axes(operands[0]) : copy(operands[0]);
    return x.builder().add(node.op, {x, operands[1], operands[2], operands[3]});
  }
  if (node.as<Reshape>() != nullptr) return cast_after_reshape(node.op, operands[0]);
  const auto* scale = node.as<RowScale>();
  const bool has_no_code =
      node.as<Quantize>() != nullptr || (scale != nullptr && scale->chain_bounded);
  return has_no_code ? decompose(node.op, operands) : Value();
}

}  // namespace

void adapt_graph(Pipeline& pipeline, const Gpu& gpu, bool tf32) {
  pipeline.run("adapt_to_gpu", [=](const Graph& graph) {
    return rebuild(graph, [=](Builder& /*b*/, const Node& node, Operands operands) {
      return adapt(node, operands, gpu, tf32);
    });
  });
  pipeline.run("compute_in_copies", {{"compute_input_in_copy", compute_input_in_copy},
                                     {"compute_before_reshape", compute_before_reshape}});
}

}  // namespace quench::cuda
