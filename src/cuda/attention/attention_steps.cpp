// Which kernels compete for attention, whose operands adapt_graph() has made fit.
#include <algorithm>

#include "base/arrays.h"
#include "base/checked.h"
#include "cuda/attention/single_attention.h"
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
  const auto* ragged = std::get_if<RaggedAttention>(&anchor.op);
  const auto& op = ragged != nullptr ? ragged->attention : std::get<quench::Attention>(anchor.op);
  const Extents q = evaluate(anchor.operands[0].access.shape, request.sizes);
  const Extents v = evaluate(anchor.operands[2].access.shape, request.sizes);
  return {.element = anchor.result.dtype,
          .cached = anchor.operands[1].dtype,
          .ragged = ragged != nullptr,
          .heads = checked_size(q[1], "heads"),
          .key_heads = checked_size(v[1], "heads"),
          .key_size = static_cast<int>(q[3]),
          .value_size = static_cast<int>(v[3]),
          .scale = static_cast<float>(op.scale),
          // So that few sources serve all lengths.
          .most_keys = round_up(v[2], anchor.operands[2].access.shape[2].is_constant() ? 1 : 64),
          .causal = ragged != nullptr && ragged->causal,
          .mask_replaces = op.mask_replaces,
          .softcap = static_cast<float>(op.softcap),
          .tf32 = request.tf32,
          .nan_to_zero = op.nan_to_zero,
          .epilogue = epilogue};
}

// Where a run finds the operands.
struct Call {
  AttentionParameters shape;
  std::vector<Heads> qkv = {};
  std::vector<Heads> masks = {};
  // For a ragged batch, the offsets and perhaps the positions.
  std::vector<Generated::Place> vectors = {};
  Generated epilogue;

  AttentionParameters operator()(const StepCall& call) const {
    AttentionParameters parameters = shape;
    parameters.q = qkv[0].in(call);
    parameters.k = qkv[1].in(call);
    parameters.v = qkv[2].in(call);
    for (size_t i = 0; i < masks.size(); ++i) parameters.masks[i] = masks[i].in(call);
    for (size_t i = 0; i < vectors.size(); ++i) {
      (i == 0 ? parameters.offsets : parameters.positions) =
          call.inputs[vectors[i].input] + vectors[i].bytes;
    }
    parameters.functor = epilogue.arguments(call);
    parameters.direction = call.direction;
    return parameters;
  }
};

void describe_ragged(const StepRequest& request, Attention& attention, Call& call) {
  for (const Operand& operand : std::span(request.step->program.anchor->operands).subspan(3)) {
    const BoundAccess access = bound_access(operand, request.sizes);
    if (access.shape.size() == 1) {
      call.vectors.push_back({operand.input, access.offset * bytes_of(operand.dtype)});
      continue;
    }
    call.masks.push_back(heads_of(operand, request.sizes));
    call.shape.positions_end = checked_size(access.shape[3], "positions");
    const bool is_one_row = call.masks.back().strided.token == 0;
    attention.masks.push_back(
        {operand.dtype, is_one_row ? MaskKind::kOneRow : MaskKind::kSingleKeys});
  }
}

}  // namespace

std::vector<StepCandidate> attention_steps(const StepRequest& request) {
  const std::vector<Operand>& operands = request.step->program.anchor->operands;
  const auto size = [&](int operand, int axis) {
    return operands[operand].access.shape[axis].evaluate(request.sizes);
  };
  const std::optional<Generated> epilogue = generate_epilogue(request);
  if (!epilogue) return {};
  Attention attention = attention_of(request, epilogue->functor);
  const AttentionSizes sizes = {attention.ragged ? size(3, 0) - 1 : size(0, 0), size(0, 2),
                                size(1, 2)};
  if (sizes.keys == 0 || sizes.batches < 1) return {};
  Call call = {.shape = {.batches = checked_size(sizes.batches, "batches"),
                         .queries = checked_size(sizes.queries, "queries"),
                         .keys = checked_size(sizes.keys, "keys")},
               .epilogue = *epilogue};
  for (int i = 0; i < 3; ++i) call.qkv.push_back(heads_of(operands[i], request.sizes));
  if (attention.ragged) {
    describe_ragged(request, attention, call);
    if (!call.masks.empty() && call.shape.positions_end == 0) return {};
  } else {
    call.masks = describe_masks(request, sizes, attention, call.shape.causal_offset);
  }
  std::vector<AttentionCandidate> tiled = attention_candidates(attention, request.gpu, sizes);
  if (tiled.empty()) return {};
  std::vector<StepCandidate> steps;
  for (SingleAttention& single : single_attention_candidates(attention, request.gpu, sizes)) {
    steps.push_back(as_step(std::move(single.candidate), [call](const StepCall& run) {
      return SingleAttentionParameters{call(run), 0, run.workspace, run.counters};
    }));
    steps.back().workspace_bytes = single.partial_bytes;
  }
  for (AttentionCandidate& candidate : tiled) {
    if (steps.size() < kMostCandidates) steps.push_back(as_step(std::move(candidate), call));
  }
  return steps;
}

}  // namespace quench::cuda
