#pragma once

#include "ir/builder.h"

namespace quench::onnx {

// What a name stands for. Sequences and optionals exist only here, and not in the graph.
// An optional that has a value is that value.
struct Item {
  enum class Kind {
    kNothing,
    kTensor,
    kSequence,
    // A sequence whose length is open and whose elements have one shape: one value, with the
    // elements along axis 0.
    kStack,
    // In a loop's body, a sequence that can only be appended to: what this iteration has appended.
    kTail,
  };

  Item() = default;
  Item(Value tensor)
      : kind(Kind::kTensor), values{tensor} {}  // NOLINT(google-explicit-constructor)
  Item(Kind which, std::vector<Value> parts) : kind(which), values(std::move(parts)) {}
  static Item sequence(std::vector<Value> elements) {
    return {Kind::kSequence, std::move(elements)};
  }

  // Each fails if the item is of another kind.
  Value tensor() const;
  const std::vector<Value>& elements() const;

  Kind kind = Kind::kNothing;
  std::vector<Value> values;
  // Of a tail: which of the loop's carried values it continues.
  size_t origin = 0;
};
using Items = std::vector<Item>;

// The elements, which are of one shape, along a new axis.
Value stack(std::vector<Value> elements, int64_t axis);

// The tensors of all `items` in one list, and back again.
std::vector<Value> flatten(std::span<const Item> items);
Items with_values(Items items, std::span<const Value> values);
// Whether they differ only in their tensors' sizes.
bool are_alike(std::span<const Item> a, std::span<const Item> b);

}  // namespace quench::onnx
