#include "passes/quantized/absorb_quantization.h"

#include <algorithm>

#include "ir/compose.h"
#include "ir/decompose.h"
#include "passes/quantized/quantization_rules.h"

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

Value unpacked(Value x) {
  if (const auto* packed = x.as<Const>()) return x.builder().constant(packed->plain());
  const bool is_widened = x.as<Cast>() != nullptr && x.operand(0).as<Const>() != nullptr;
  return is_widened ? cast(unpacked(x.operand(0)), x.dtype()) : x;
}

Rewrite write_as_maps(const Match& m) {
  const Op& op = m.root.node().op;
  if (!is_any<Quantize, Dequantize>(op) || is_quantize_by_rows(m.root)) return {};
  // Weights that no kernel reads as they are stored become floats once, here.
  return decompose(op, {{unpacked(m.root.operand(0)), unpacked(m.root.operand(1)),
                         unpacked(m.root.operand(2))}});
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
