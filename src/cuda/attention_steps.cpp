// Which kernels compete for an Attention, whose operands adapt_graph() has made fit.
#include <algorithm>

#include "base/arrays.h"
#include "base/checked.h"
#include "cuda/attention.h"
#include "cuda/generate.h"
#include "cuda/steps.h"

namespace quench::cuda {
namespace {

constexpr size_t kMostCandidates = 8;

// An operand, whose address is its distance from the start of its input.
struct Heads {
  int input;
  StridedHeads strided;

  StridedHeads in(const StepCall& call) const {
    StridedHeads placed = strided;
    placed.address += call.inputs[input];
    return placed;
  }
};

Heads heads_of(const Operand& operand, const Bindings& sizes) {
  const BoundAccess access = bound_access(operand, sizes);
  const auto stride = [&](int axis) { return access.shape[axis] == 1 ? 0 : access.strides[axis]; };
  return {operand.input,
          {static_cast<Address>(access.offset * bytes_of(operand.dtype)), stride(0), stride(1),
           stride(2), access.strides[3]}};
}

MaskKind kind_of(const StridedHeads& mask, DType element, int64_t keys) {
  if (mask.token == 0) return MaskKind::kOneRow;
  const int64_t offset = static_cast<int64_t>(mask.address) / bytes_of(element);
  const bool is_even = (offset | mask.batch | mask.head | mask.token | keys) % 2 == 0;
  return is_even && mask.element == 1 ? MaskKind::kPairsOfKeys : MaskKind::kSingleKeys;
}

// The d for which a constant mask is zero up to key i + d of each query i, and from there on at
// most `hidden`.
std::optional<int> causal_offset(const Tensor& constant, const StridedHeads& mask,
                                 const AttentionSizes& sizes, float hidden) {
  if (mask.batch != 0 || mask.head != 0 || mask.token == 0) return std::nullopt;
  const Tensor wide = cast(constant, DType::kF32);
  const float* first = wide.elements<float>().data() + mask.address / size_of(constant.dtype());
  int seen = 1;
  while (seen < sizes.keys && first[seen * mask.element] == 0) ++seen;
  for (int64_t query = 0; query < sizes.queries; ++query) {
    for (int64_t key = 0; key < sizes.keys; ++key) {
      const float value = first[query * mask.token + key * mask.element];
      const bool fits = key < query + seen ? value == 0 : value <= hidden;
      if (!fits) return std::nullopt;
    }
  }
  return seen - 1;
}

// Gives the masks that the kernel must read. A constant causal one lets it skip keys instead.
std::vector<Heads> describe_masks(const StepRequest& request, const AttentionSizes& sizes,
                                  Attention& attention, int& offset) {
  const auto masks = std::span(request.step->program.anchor->operands).subspan(3);
  // Beside another mask, which may hide all other keys as well, a finite number still counts.
  const float hidden = masks.size() == 1 ? -1e30f : -INFINITY;
  std::vector<Heads> read;
  for (const Operand& mask : masks) {
    const Heads heads = heads_of(mask, request.sizes);
    const std::optional<Const>& constant = request.step->constants[mask.input];
    const bool is_last = &mask == &masks.back();
    const bool can_go = constant && !attention.causal && (is_last || !attention.mask_replaces);
    if (const auto found =
            can_go ? causal_offset(constant->stored, heads.strided, sizes, hidden) : std::nullopt) {
      attention.causal = true;
      attention.mask_replaces = false;
      offset = *found;
    } else {
      attention.masks.push_back({mask.dtype, kind_of(heads.strided, mask.dtype, sizes.keys)});
      read.push_back(heads);
    }
  }
  return read;
}

Attention attention_of(const StepRequest& request, const Functor& epilogue) {
  const Anchor& anchor = *request.step->program.anchor;
  const auto& op = std::get<quench::Attention>(anchor.op);
  const Extents q = evaluate(anchor.operands[0].access.shape, request.sizes);
  const Extents v = evaluate(anchor.operands[2].access.shape, request.sizes);
  return {.element = anchor.result.dtype,
          .heads = checked_size(q[1], "heads"),
          .key_heads = checked_size(v[1], "heads"),
          .key_size = static_cast<int>(q[3]),
          .value_size = static_cast<int>(v[3]),
          .scale = static_cast<float>(op.scale),
          // So that few sources serve all lengths.
          .most_keys = round_up(v[2], anchor.operands[2].access.shape[2].is_constant() ? 1 : 64),
          .mask_replaces = op.mask_replaces,
          .softcap = static_cast<float>(op.softcap),
          .tf32 = request.tf32,
          .nan_to_zero = op.nan_to_zero,
          .epilogue = epilogue};
}

}  // namespace

std::vector<StepCandidate> attention_steps(const StepRequest& request) {
  const std::vector<Operand>& operands = request.step->program.anchor->operands;
  const Extents q = evaluate(operands[0].access.shape, request.sizes);
  const AttentionSizes sizes = {q[0], q[2], operands[1].access.shape[2].evaluate(request.sizes)};
  const std::optional<Generated> epilogue = generate_epilogue(request);
  if (!epilogue || sizes.keys == 0) return {};
  Attention attention = attention_of(request, epilogue->functor);
  AttentionParameters shape = {.batches = checked_size(sizes.batches, "batches"),
                               .queries = checked_size(sizes.queries, "queries"),
                               .keys = checked_size(sizes.keys, "keys")};
  const std::vector<Heads> masks = describe_masks(request, sizes, attention, shape.causal_offset);
  std::vector<Heads> qkv;
  for (int i = 0; i < 3; ++i) qkv.push_back(heads_of(operands[i], request.sizes));
  const auto call_of = [=, epilogue = *epilogue](const StepCall& call) {
    AttentionParameters parameters = shape;
    parameters.q = qkv[0].in(call);
    parameters.k = qkv[1].in(call);
    parameters.v = qkv[2].in(call);
    for (size_t i = 0; i < masks.size(); ++i) parameters.masks[i] = masks[i].in(call);
    parameters.functor = epilogue.arguments(call);
    parameters.direction = call.direction;
    return parameters;
  };
  std::vector<StepCandidate> steps;
  for (AttentionCandidate& candidate : attention_candidates(attention, request.gpu, sizes)) {
    if (steps.size() < kMostCandidates) steps.push_back(as_step(std::move(candidate), call_of));
  }
  return steps;
}

}  // namespace quench::cuda
