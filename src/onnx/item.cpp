#include "onnx/item.h"

#include <algorithm>

#include "base/fail.h"

namespace quench::onnx {
namespace {

void expect(Item::Kind actual, Item::Kind needed) {
  constexpr std::string_view kNames[] = {"nothing", "a tensor", "a sequence"};
  if (actual == needed) return;
  fail(ErrorCode::kInvalidModel, "it is given {} where it needs {}",
       kNames[static_cast<int>(actual)], kNames[static_cast<int>(needed)]);
}

}  // namespace

Item Item::sequence(std::vector<Value> elements) {
  Item item;
  item.kind = Kind::kSequence;
  item.values = std::move(elements);
  return item;
}

Value Item::tensor() const {
  expect(kind, Kind::kTensor);
  return values[0];
}

const std::vector<Value>& Item::elements() const {
  expect(kind, Kind::kSequence);
  return values;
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
    return left.kind == right.kind &&
           std::ranges::equal(left.values, right.values, [](Value x, Value y) {
             return x.dtype() == y.dtype() && x.rank() == y.rank();
           });
  });
}

}  // namespace quench::onnx
