// What products, norms and pools share when they are written.
#pragma once

#include "onnx/export/emitter.h"

namespace quench::onnx {

// A value, and Maps after it that become part of its operator. Each is the only user of the last.
class Chain {
 public:
  Chain(Emitter& e, Value first) : e_(&e), values_{first} {}

  Value end() const { return values_.back(); }
  Value next() const { return e_->only_user(end()); }

  // Takes in a Map with an f32 constant for each column, and gives that.
  std::optional<Tensor> take_columns(ScalarOp op);
  bool take_relu();

  Placed bind(Placed placed) const;

 private:
  Emitter* e_;
  std::vector<Value> values_;
};

// The pads must be constant.
Emitter::Attributes attributes_of(const Sliding& sliding);

// Whether the pool is a reduction along axis 1.
bool is_global(const Pool& op, const Shape& x);

}  // namespace quench::onnx
