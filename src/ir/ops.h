// What a node can be. Each struct's `fields` lists its attributes once, for printing, parsing and
// merging duplicates. infer.cpp gives each op's type rule and evaluate.cpp its meaning.
#pragma once

#include <memory>
#include <string>
#include <variant>

#include "base/dim.h"
#include "ir/layout.h"
#include "ir/scalar_op.h"

namespace quench {

struct Graph;

// ---- Sources ----

struct Input {
  static constexpr std::string_view kName = "input";
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  void fields(auto& f) { f("name", name)("dtype", dtype)("shape", shape); }
};

struct Const {
  static constexpr std::string_view kName = "const";
  Tensor stored;
  // With a layout, `shape` is the logical shape; without one it is empty and `stored` has it.
  Layout layout = {};
  Extents shape = {};
  void fields(auto& f) { f("stored", stored)("layout", layout)("shape", shape); }

  Tensor plain() const { return unpack(stored, layout, shape); }
};

// i64: 0, 1, ..., size - 1.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Dim size;
  void fields(auto& f) { f("size", size); }
};

// A small integer or boolean tensor whose elements are Dims.
struct FromDims {
  static constexpr std::string_view kName = "from_dims";
  DType dtype = DType::kI64;
  Extents shape;
  std::vector<Dim> values;
  void fields(auto& f) { f("dtype", dtype)("shape", shape)("values", values); }
};

// ---- Views: each reads its one operand's elements in another arrangement ----

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;
  void fields(auto& f) { f("shape", shape); }
};

// Axis i of the result is axis permutation[i] of the operand.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Extents permutation;
  void fields(auto& f) { f("permutation", permutation); }
};

// Keeps the rank. Each of the operand's sizes is 1 or the result's.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;
  void fields(auto& f) { f("shape", shape); }
};

// result[.., i, ..] = x[.., start + i * step, ..] for i below size.
struct Slice {
  static constexpr std::string_view kName = "slice";
  int64_t axis = 0;
  Dim start = 0;
  Dim size = 0;
  Dim step = 1;
  void fields(auto& f) { f("axis", axis)("start", start)("size", size)("step", step); }

  bool operator==(const Slice&) const = default;
};

// One axis becomes two: result[.., i, j, ..] = x[.., i * stride + j * dilation, ..] for j below
// size and every i whose window fits.
struct Window {
  static constexpr std::string_view kName = "window";
  int64_t axis = 0;
  Dim size = 1;
  Dim stride = 1;
  Dim dilation = 1;
  void fields(auto& f) { f("axis", axis)("size", size)("stride", stride)("dilation", dilation); }
};

// ---- Primitives that compute ----

// Elementwise, on operands of one shape.
struct Map {
  static constexpr std::string_view kName = "map";
  ScalarOp op = ScalarOp::kCopy;
  void fields(auto& f) { f("op", op); }
};

struct Cast {
  static constexpr std::string_view kName = "cast";
  DType dtype = DType::kF32;
  void fields(auto& f) { f("dtype", dtype); }
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

// (table, i64 indices): the indices' shape takes the place of `axis`. Negative indices count from
// the end; an index out of range fails the run.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

// Folds the last axis to size 1, with add, multiply, min or max. Views bring other axes there.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  ScalarOp op = ScalarOp::kAdd;
  void fields(auto& f) { f("op", op); }
};

// How a MatMul or a Conv adds its products up. Operands of one type give that type, unless:
struct Summing {
  // u8 by i8 gives the exact i32 sum of (a - zero_point) * b.
  int64_t zero_point = 128;
  // Floats of at most 32 bits, by such floats or by i8, give f32.
  bool in_f32 = false;
  void fields(auto& f) { f("zero_point", zero_point)("in_f32", in_f32); }
};

// (a [.., M, K], b [K, N] or [.., K, N])
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  // The rows of a - 128 are known to keep the norm bound of chain_bounds.h.
  bool chain_bounded = false;
  Summing summing = {};
  void fields(auto& f) {
    f("chain_bounded", chain_bounded);
    summing.fields(f);
  }
};

// A named function of dense operands; routines.h has the table.
struct Host {
  static constexpr std::string_view kName = "host";
  std::string routine;
  std::vector<Dim> integers = {};
  std::vector<double> reals = {};
  void fields(auto& f) { f("routine", routine)("integers", integers)("reals", reals); }
};

// ---- Composites: decompose.cpp defines each through the ops above ----

// (x, scale, zero_point) -> saturate(round(x / scale) + zero_point), in the zero point's type.
// For e4m3 it is x / scale, cast; the zero point is zero.
// Along each axis, blocks[axis] neighbouring elements share a scale; 0 means the whole axis.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  Extents blocks;
  void fields(auto& f) { f("blocks", blocks); }
};

// (q, scale, zero_point) -> (q - zero_point) * scale, with blocks as in Quantize.
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  Extents blocks;
  void fields(auto& f) { f("blocks", blocks); }
};

// The scale, with a last axis of size 1, at which each row fits -limit..limit and, if asked for,
// the norm bound of chain_bounds.h. It is at least kSmallest, and NaN for a row that is not finite.
struct RowScale {
  static constexpr std::string_view kName = "row_scale";
  static constexpr float kSmallest = 1e-36f;
  bool chain_bounded = false;
  double limit = 127;
  void fields(auto& f) { f("chain_bounded", chain_bounded)("limit", limit); }
};

// (x [.., K] of f32 or 16-bit floats, u8 weights [K, N] below 16, f32 or f16 scales [groups, N], u8
// zero points like the scales) -> f32: x times the dequantized weights, whose groups are runs of
// `group` rows.
struct GroupedMatMul {
  static constexpr std::string_view kName = "grouped_matmul";
  // Groups are multiples of this.
  static constexpr int64_t kBlock = 32;
  int64_t group = kBlock;
  // Each block of x is first rounded to 8 bits, at a scale of its own. K has whole blocks.
  bool rounds = false;
  void fields(auto& f) { f("group", group)("rounds", rounds); }
};

// How a kernel slides over the spatial axes of x [N, spatial.., C]. Its positions are its taps.
// `pads` has all the starts, then the ends.
struct Sliding {
  Shape kernel;
  Extents strides;
  Extents dilations;
  std::vector<Dim> pads;
  void fields(auto& f) {
    f("kernel", kernel)("strides", strides)("dilations", dilations)("pads", pads);
  }
};

// (x [N, spatial.., C], weights [taps * C / groups, M]) -> [N, spatial.., M]. Padding adds nothing.
struct Conv {
  static constexpr std::string_view kName = "conv";
  Sliding sliding;
  int64_t groups = 1;
  Summing summing = {};
  void fields(auto& f) {
    sliding.fields(f);
    f("groups", groups);
    summing.fields(f);
  }
};

// Folds each window of x [N, spatial.., C] with add or max. Padding does not count. Bytes can take
// only max.
struct Pool {
  static constexpr std::string_view kName = "pool";
  ScalarOp op = ScalarOp::kMax;
  Sliding sliding;
  void fields(auto& f) {
    f("op", op);
    sliding.fields(f);
  }
};

// (x, i64 indices [size, taps], weights [size, taps]):
// result[.., i, ..] = sum over t of x[.., indices[i, t], ..] * weights[i, t].
// An index beyond an end of the axis reads that end.
struct Resample {
  static constexpr std::string_view kName = "resample";
  int64_t axis = 0;
  void fields(auto& f) { f("axis", axis); }
};

// Along the last axis.
struct Softmax {
  static constexpr std::string_view kName = "softmax";
  void fields(auto& /*f*/) {}
};

// (x - mean) / sqrt(variance + epsilon) along the last axis. Gain and bias are Maps after it.
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";
  double epsilon = 1e-5;
  void fields(auto& f) { f("epsilon", epsilon); }
};

struct Gelu {
  static constexpr std::string_view kName = "gelu";
  bool tanh_form = false;
  void fields(auto& f) { f("tanh_form", tanh_form); }
};

// (q [B, H, M, D], k [B, H, N, D], v [B, H, N, E], optional mask [B, H, M, N]) ->
// softmax(scale * q k' + mask) v, as [B, M, H, E]: the order that the next product reads.
// k and v may have fewer heads, each serving a run of query heads. There may be two masks; only the
// last can replace. With 16-bit floats the masks may be f32, as softmax and the sums are. Beside
// f32 queries, k and v may be narrower floats.
struct Attention {
  static constexpr std::string_view kName = "attention";
  double scale = 1;
  // Where the mask is not zero, it takes the score's place rather than being added.
  bool mask_replaces = false;
  // Weights that come out NaN, as in a row masked throughout, count as zero.
  bool nan_to_zero = false;
  // Unless zero, scores become softcap * tanh(score / softcap) ahead of the masks.
  double softcap = 0;
  void fields(auto& f) {
    f("scale", scale)("mask_replaces", mask_replaces)("nan_to_zero", nan_to_zero)("softcap",
                                                                                  softcap);
  }
};

// Attention within sequences whose R tokens lie one after another:
// (q [1, H, R, D], k, v, i64 offsets [B + 1]) -> [1, R, H, E]. The offsets rise from 0 to R.
// There may follow i64 positions [R], and masks [B, H, T, T] that are read at those positions.
struct RaggedAttention {
  static constexpr std::string_view kName = "ragged_attention";
  static constexpr size_t kFirstMask = 5;
  Attention attention;
  // A query sees no later key. Only without masks.
  bool causal = false;
  void fields(auto& f) {
    attention.fields(f);
    f("causal", causal);
  }
};

// ---- Barriers: each may define symbols, which only later nodes can use. See regions.h ----

// (i64 sizes): each element becomes the value of a symbol. The result is empty.
struct ToDims {
  static constexpr std::string_view kName = "to_dims";
  std::vector<std::string> symbols;
  void fields(auto& f) { f("symbols", symbols); }
};

// (condition, the inputs of `then_body`.., those of `else_body`..) -> the outputs of one of them.
// A size in which they differ, or that only one of them knows, takes the next of `symbols`.
struct If {
  static constexpr std::string_view kName = "if";
  std::shared_ptr<const Graph> then_body;
  std::shared_ptr<const Graph> else_body;
  std::vector<std::string> symbols = {};
  void fields(auto& f) { f("symbols", symbols)("then", then_body)("else", else_body); }
};

// (carried.., scanned.., others..) -> (carried.., stacked..). The body takes the iteration's
// number, the carried values, one entry along axis 0 of each scanned value, and the others. It
// gives the next carried values, and one entry of each stacked result.
//
// `symbols` are, in order: the sizes of carried values that change between iterations; the number
// of iterations, if conditional; and the stacked sizes that only the body knows.
struct Loop {
  static constexpr std::string_view kName = "loop";
  std::shared_ptr<const Graph> body;
  // The most iterations.
  Dim limit = 0;
  int64_t carried = 0;
  int64_t scanned = 0;
  // The first carried value is a boolean, and ends the loop when it is false.
  bool conditional = false;
  std::vector<std::string> symbols = {};
  void fields(auto& f) {
    f("limit", limit)("carried", carried)("scanned", scanned)("conditional", conditional);
    f("symbols", symbols)("body", body);
  }
};

// ---- After fusion ----

// A graph that runs as one step; its inputs and outputs are the node's. See plan/program.h.
struct Fused {
  static constexpr std::string_view kName = "fused";
  std::shared_ptr<const Graph> body;
  void fields(auto& f) { f("body", body); }
};

using Op = std::variant<Input, Const, Iota, FromDims, Reshape, Transpose, Broadcast, Slice, Window,
                        Map, Cast, Concat, Gather, Reduce, MatMul, Quantize, Dequantize, RowScale,
                        GroupedMatMul, Conv, Pool, Resample, Softmax, LayerNorm, Gelu, Attention,
                        RaggedAttention, Host, ToDims, If, Loop, Fused>;

template <class... Kinds>
bool is_any(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

inline bool is_source(const Op& op) { return is_any<Input, Const, Iota, FromDims>(op); }
inline bool is_view(const Op& op) {
  return is_any<Reshape, Transpose, Broadcast, Slice, Window>(op);
}
// Each element of the result depends on the operands' elements at the same position.
inline bool is_elementwise(const Op& op) { return is_any<Map, Cast, Gelu>(op); }
// Each row of the result depends on the whole of that row of the operand.
inline bool is_row_op(const Op& op) { return is_any<Reduce, RowScale, Softmax, LayerNorm>(op); }

inline bool is_barrier(const Op& op) { return is_any<ToDims, If, Loop>(op); }
// Ops with kernels of their own, around which a step is built.
inline bool is_anchor(const Op& op) {
  return is_any<MatMul, GroupedMatMul, Conv, Pool, Resample, Attention, RaggedAttention, Host>(op);
}
// Anchors whose kernels hand their result to a program of elementwise ops, which stores it.
inline bool takes_epilogue(const Op& op) {
  return is_any<MatMul, GroupedMatMul, Conv, Pool, Resample>(op);
}

inline bool is_attention(const Op& op) { return is_any<Attention, RaggedAttention>(op); }

inline std::string_view name_of(const Op& op) {
  return std::visit([](const auto& kind) { return kind.kName; }, op);
}

}  // namespace quench
