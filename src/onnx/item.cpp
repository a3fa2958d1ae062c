#include "onnx/item.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/node.h"

namespace quench::onnx {
namespace {

void expect(Item::Kind actual, Item::Kind needed) {
  constexpr std::string_view kNames[] = {"nothing", "a tensor", "a sequence"};
  if (actual == needed) return;
  if (actual == Item::Kind::kStack || actual == Item::Kind::kTail)
    fail(ErrorCode::kUnsupported,
         "it needs its sequence to have a constant length; fix the sizes with --shape");
  fail(ErrorCode::kInvalidModel, "it is given {} where it needs {}",
       kNames[static_cast<int>(actual)], kNames[static_cast<int>(needed)]);
}

}  // namespace

Value Item::tensor() const {
  expect(kind, Kind::kTensor);
  return values[0];
}

const std::vector<Value>& Item::elements() const {
  expect(kind, Kind::kSequence);
  return values;
}

Value stack(std::vector<Value> elements, int64_t axis) {
  for (Value& element : elements) {
    Shape shape = element.shape();
    shape.insert(shape.begin() + resolve_axis(axis, element.rank() + 1), 1);
    element = reshape(element, shape);
  }
  return concat(elements, resolve_axis(axis, elements[0].rank()));
}

std::vector<Value> flatten(std::span<const Item> items) {
  std::vector<Value> values;
  for (const Item& item : items)
    values.insert(values.end(), item.values.begin(), item.values.end());
  return values;
}

Items with_values(Items items, std::span<const Value> values) {
  size_t next = 0;
  for (Item& item : items) {
    for (Value& value : item.values) value = values[next++];
  }
  return items;
}

bool are_alike(std::span<const Item> a, std::span<const Item> b) {
  return std::ranges::equal(a, b, [](const Item& left, const Item& right) {
    return left.kind == right.kind && left.origin == right.origin &&
           std::ranges::equal(left.values, right.values, [](Value x, Value y) {
             return x.dtype() == y.dtype() && x.rank() == y.rank();
           });
  });
}

}  // namespace quench::onnx
