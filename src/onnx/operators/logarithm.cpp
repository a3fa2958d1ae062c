#include "onnx/operators/logarithm.h"

#include "ir/compose.h"
#include "ir/match.h"

namespace quench::onnx {

using enum ScalarOp;

Value logarithm(Value x) {
  const Value sum = beneath_views(x);
  const auto* reduce = sum.as<Reduce>();
  if (reduce == nullptr || reduce->op != kAdd || !beneath_views(sum.operand(0)).is(kExp)) {
    return map(kLog, x);
  }
  if (x != sum) return x.builder().add(x.node().op, {logarithm(x.operand(0))});
  const Value terms = sum.operand(0);
  const Value ones = map(kMin, map(kFloor, terms), filled(terms, 1));
  const Value count = row_reduce(kAdd, ones);
  const Value rest = row_reduce(kAdd, terms - ones);
  return select(map(kEqual, count, filled(count, 0)), map(kLog, rest),
                map(kLog1p, rest + (count + -1)));
}

}  // namespace quench::onnx
