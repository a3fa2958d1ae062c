// Products with 4-bit weights as ONNX Runtime's MatMulNBits.
#include "base/arrays.h"
#include "base/checked.h"
#include "ir/match.h"
#include "onnx/export/emitter.h"

namespace quench::onnx {
namespace {

// What MatMulNBits takes where it is given no zero points.
constexpr double kDefaultZeroPoint = 8;
// The accuracy_level that allows 8-bit activations.
constexpr int64_t kRounds = 4;

// Each column of bytes below 16 as a row of `bytes` pairs, the earlier in the low half.
Tensor paired_columns(const Tensor& matrix, int64_t bytes) {
  const int64_t columns = matrix.shape()[1];
  Tensor result(DType::kU8, {columns, bytes});
  const uint8_t* from = matrix.elements<uint8_t>().data();
  uint8_t* to = result.mutable_elements<uint8_t>().data();
  for (int64_t k = 0; k < matrix.shape()[0]; ++k) {
    for (int64_t n = 0; n < columns; ++n)
      to[n * bytes + k / 2] |= static_cast<uint8_t>(*from++ << (k % 2 * 4));
  }
  return result;
}

}  // namespace

Placed emit_grouped_product(Emitter& e, Value x) {
  const GroupedMatMul& op = *x.as<GroupedMatMul>();
  const Tensor weights = spelled_out(x.operand(1)).value();
  const Tensor scales = cast(spelled_out(x.operand(2)).value(), DType::kF32);
  const int64_t groups = scales.shape()[0];
  const int64_t columns = scales.shape()[1];
  Emitter::Names inputs = {
      e.name(x.operand(0)),
      e.constant(
          paired_columns(weights, groups * op.group / 2).reshaped({columns, groups, op.group / 2})),
      e.constant(transposed(scales, {{1, 0}}))};
  if (uniform_value(x.operand(3)) != kDefaultZeroPoint) {
    inputs.push_back(
        e.constant(paired_columns(spelled_out(x.operand(3)).value(), ceil_div(groups, 2))));
  }
  Emitter::Attributes attributes = {
      {"K", weights.shape()[0]}, {"N", columns}, {"bits", 4}, {"block_size", op.group}};
  if (op.rounds) attributes.push_back({"accuracy_level", kRounds});
  e.shared().has_matmul_nbits = true;
  return {e.add(kMatMulNBits, inputs, attributes), plain_order(x.rank())};
}

}  // namespace quench::onnx
