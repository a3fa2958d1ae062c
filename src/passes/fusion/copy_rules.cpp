#include "passes/fusion/copy_rules.h"

#include <algorithm>

#include "ir/access.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "passes/fusion/fusion_groups.h"

namespace quench {
namespace {

bool needs_copy(Value value) { return !access_of(value.builder().graph(), value.id()); }

std::vector<Value> operands_of(Value value) {
  std::vector<Value> operands;
  for (const ValueId input : value.node().inputs) operands.emplace_back(value.builder(), input);
  return operands;
}

// Whether it is elementwise work on inputs and numbers, which nothing else reads.
bool is_work_on_inputs(const Match& m, Value value) {
  return is_elementwise(value.node().op) && m.has_one_user(value) &&
         std::ranges::all_of(operands_of(value), [&](Value x) {
           return beneath_views(x).as<Input>() != nullptr || uniform_value(x) ||
                  is_work_on_inputs(m, x);
         });
}

// What `viewed` would be with `x` beneath its views.
Value with_views_of(Value viewed, Value x) {
  if (!is_view(viewed.node().op)) return x;
  return x.builder().add(viewed.node().op, {with_views_of(viewed.operand(0), x)});
}

Value computed_on_views(Value viewed, Value work) {
  if (!is_elementwise(work.node().op)) return with_views_of(viewed, work);
  std::vector<Value> operands = operands_of(work);
  for (Value& operand : operands) operand = computed_on_views(viewed, operand);
  return work.builder().add(work.node().op, operands);
}

}  // namespace

Rewrite compute_input_in_copy(const Match& m) {
  if (m.root.as<Reshape>() == nullptr || !needs_copy(m.root)) return {};
  const Value viewed = m.root.operand(0);
  if (needs_copy(viewed) || !is_work_on_inputs(m, beneath_views(viewed))) return {};
  return reshape(computed_on_views(viewed, beneath_views(viewed)), m.root.shape());
}

Rewrite compute_before_reshape(const Match& m) {
  if (!is_elementwise(m.root.node().op)) return {};
  std::vector<Value> operands = operands_of(m.root);
  const auto varies = [](Value x) { return beneath_views(x).as<Const>() == nullptr; };
  if (std::ranges::count_if(operands, varies) != 1) return {};
  const Value reshaped = *std::ranges::find_if(operands, varies);
  if (reshaped.as<Reshape>() == nullptr || !m.has_one_user(reshaped)) return {};
  const Value x = reshaped.operand(0);
  // What has moved already takes the next op along.
  const bool follows =
      is_elementwise(x.node().op) && !keeps_rows(x.builder().graph(), reshaped.id());
  if (!follows && !needs_copy(reshaped)) return {};
  if (size_of(m.root.dtype()) > size_of(x.dtype())) return declined("the result is wider");
  for (Value& operand : operands) {
    operand = reshape(operand, x.shape());
    if (!varies(operand) && needs_copy(operand)) return declined("a constant would need a copy");
  }
  return reshape(x.builder().add(m.root.node().op, operands), m.root.shape());
}

}  // namespace quench
