// The parts that the attention operators of both domains are made of.
#pragma once

#include "onnx/node.h"

namespace quench::onnx {

// Between [B, S, H * D] and [B, H, S, D].
Value split_heads(Value x, const Dim& heads);
Value join_heads(Value x);

// softmax(softcap(scale * q k') + masks) v. Operands have the form [B, H, S, D].
struct AttentionLayer {
  Value q;
  // These may have fewer heads.
  Value k;
  Value v;
  // Without one, 1 / sqrt(D).
  std::optional<double> scale = {};
  double softcap = 0;
  // Floats that broadcast to [B, H, M, N].
  std::vector<Value> masks = {};
  // Whether a query that sees no key gives zeros, rather than NaN.
  bool nan_to_zero = false;

  // Adds `penalty` to the scores, except where `visible`.
  void hide_unless(Value visible, double penalty = -std::numeric_limits<double>::infinity());
  // A key's position less a query's, where the first query is at `first`: i64 [.., M, N].
  Value distances(Value first) const;

  // As [B, H, M, E], in one Attention node.
  Value result() const;

  // The same a stage at a time, for operators that give a stage out.
  enum class Stage { kScaled, kCapped, kMasked, kWeights };
  Value scores(Stage stage) const;
};

// Turns pairs among the first elements of each head of x [B, H, S, D] by angles whose cosines and
// sines are [B or 1, S, pairs]. A pair is two neighbours, or one element from each half.
Value rotate(Value x, Value cosines, Value sines, bool interleaved);

// The first `pairs` columns of a table of cosines or sines, at `places` [B or 1, S].
Value angles_at(Value table, Value places, const Dim& pairs);

}  // namespace quench::onnx
