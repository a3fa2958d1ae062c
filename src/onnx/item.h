#pragma once

#include "ir/builder.h"

namespace quench::onnx {

// What a name stands for. Sequences and optionals exist only here, so their structure is static.
// An optional that has a value is that value.
struct Item {
  enum class Kind { kNothing, kTensor, kSequence };

  Item() = default;
  Item(Value tensor)
      : kind(Kind::kTensor), values{tensor} {}  // NOLINT(google-explicit-constructor)
  static Item sequence(std::vector<Value> elements);

  // Each fails if the item is of another kind.
  Value tensor() const;
  const std::vector<Value>& elements() const;

  Kind kind = Kind::kNothing;
  std::vector<Value> values;
};
using Items = std::vector<Item>;

// The tensors of all `items` in one list, and back again.
std::vector<Value> flatten(std::span<const Item> items);
Items with_values(Items items, std::span<const Value> values);
// Whether they differ only in their tensors' sizes.
bool are_alike(std::span<const Item> a, std::span<const Item> b);

}  // namespace quench::onnx
