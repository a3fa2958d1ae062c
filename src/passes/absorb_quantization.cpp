#include "passes/absorb_quantization.h"

#include <algorithm>

#include "ir/decompose.h"
#include "passes/quantization_rules.h"

namespace quench {
namespace {

bool is_quantize_by_rows(Value value) {
  const auto* op = value.as<Quantize>();
  return op != nullptr && op->blocks.size() > 1 && op->blocks.back() == 0 &&
         std::all_of(op->blocks.begin(), op->blocks.end() - 1,
                     [](int64_t block) { return block == 1; }) &&
         value.operand(0).dtype() == DType::kF32 &&
         (value.dtype() == DType::kU8 || value.dtype() == DType::kE4M3);
}

Rewrite write_as_maps(const Match& m) {
  const Op& op = m.root.node().op;
  if (!is_any<Quantize, Dequantize>(op) || is_quantize_by_rows(m.root)) return {};
  Value stored = m.root.operand(0);
  // Weights that no kernel reads as they are stored become floats once, here.
  if (const auto* packed = stored.as<Const>()) stored = stored.builder().constant(packed->plain());
  return decompose(op, {{stored, m.root.operand(1), m.root.operand(2)}});
}

}  // namespace

Graph absorb_quantization(const Graph& graph) {
  const Rule absorb[] = {{"dequantize_later", dequantize_later},
                         {"quantize_sooner", quantize_sooner},
                         {"multiply_stored_values", multiply_stored_values}};
  const Rule dissolve[] = {{"fold_scale_of_quantize", fold_scale_of_quantize},
                           {"write_as_maps", write_as_maps}};
  return apply_rules(apply_rules(graph, absorb), dissolve);
}

}  // namespace quench
