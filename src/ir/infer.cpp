#include "ir/infer.h"

#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "ir/infer_regions.h"
#include "ir/routines.h"

namespace quench {
namespace {

using Relation = Check::Relation;

class Inference {
 public:
  Inference(std::span<const Type> operands, std::vector<Check>& checks, std::string_view op_name)
      : in_(operands), checks_(checks), op_name_(op_name) {}

  Type operator()(const Input& op) const {
    takes(0);
    return {op.dtype, op.shape};
  }

  Type operator()(const Const& op) const {
    takes(0);
    if (op.layout.empty()) return {op.stored.dtype(), to_shape(op.stored.shape())};
    need(stored_shape(op.layout, op.shape) == op.stored.shape(), "data of its layout's shape");
    need(!has_nibbles(op.layout) || op.stored.dtype() == DType::kU8, "u8 for nibbles");
    return {op.stored.dtype(), to_shape(op.shape)};
  }

  Type operator()(const Iota& op) const {
    takes(0);
    return {DType::kI64, {op.size}};
  }

  Type operator()(const FromDims& op) const {
    takes(0);
    need(!is_float(op.dtype) && element_count(op.shape) == std::ssize(op.values),
         "an integer type and one value per element");
    return {op.dtype, to_shape(op.shape)};
  }

  Type operator()(const Reshape& op) const {
    takes(1);
    const Dim before = product(in_[0].shape);
    if (const Dim after = product(op.shape); before != after) {
      check(Relation::kEqual, before, after, "cannot be reshaped to " + to_string(op.shape));
    }
    return {in_[0].dtype, op.shape};
  }

  Type operator()(const Transpose& op) const {
    takes(1);
    Extents sorted = op.permutation;
    std::sort(sorted.begin(), sorted.end());
    bool valid = sorted.size() == in_[0].shape.size();
    for (size_t i = 0; i < sorted.size(); ++i)
      valid = valid && sorted[i] == static_cast<int64_t>(i);
    need(valid, "a permutation that names each axis once");
    Type result = {in_[0].dtype, {}};
    for (const int64_t axis : op.permutation) result.shape.push_back(in_[0].shape[axis]);
    return result;
  }

  Type operator()(const Broadcast& op) const {
    takes(1);
    need(op.shape.size() == in_[0].shape.size(), "a result of the same rank");
    for (size_t axis = 0; axis < op.shape.size(); ++axis) {
      const Dim& size = in_[0].shape[axis];
      if (size == 1 || size == op.shape[axis]) continue;
      check(Relation::kEqualOrOne, size, op.shape[axis],
            "cannot be broadcast to " + to_string(op.shape));
    }
    return {in_[0].dtype, op.shape};
  }

  Type operator()(const Slice& op) const {
    takes(1);
    Type result = with_axis(op.axis);
    if (provably_at_most(1, op.size)) {
      for (const Dim& index : {op.start, op.start + (op.size - 1) * op.step}) {
        const std::string problem =
            fmt::format("has no index {} along axis {}", to_string(index), op.axis);
        check(Relation::kAtMost, 0, index, problem);
        check(Relation::kAtMost, index + 1, result.shape[op.axis], problem);
      }
    }
    result.shape[op.axis] = op.size;
    return result;
  }

  Type operator()(const Window& op) const {
    takes(1);
    Type result = with_axis(op.axis);
    result.shape[op.axis] = windows(result.shape[op.axis], op);
    result.shape.insert(result.shape.begin() + op.axis + 1, op.size);
    return result;
  }

  Type operator()(const Map& op) const {
    const ScalarInfo& scalar = info(op.op);
    takes(scalar.arity);
    const DType dtype = in_.back().dtype;
    for (const Type& operand : in_) {
      const bool is_condition = op.op == ScalarOp::kSelect && &operand == in_.data();
      need(operand.dtype == (is_condition ? DType::kBool : dtype), "operands of matching types");
      need(operand.shape == in_[0].shape, "operands of one shape");
    }
    need(scalar.function(dtype) != nullptr, "another element type");
    return {scalar.result == ScalarInfo::Result::kBool ? DType::kBool : dtype, in_[0].shape};
  }

  Type operator()(const Cast& op) const {
    takes(1);
    return {op.dtype, in_[0].shape};
  }

  Type operator()(const Concat& op) const {
    need(!in_.empty(), "an operand");
    Type result = with_axis(op.axis);
    Dim total = 0;
    for (const Type& piece : in_) {
      need(piece.rank() == result.rank(), "operands of one rank");
      total = total + piece.shape[op.axis];
      result.shape[op.axis] = piece.shape[op.axis];
      need(piece == result, "operands of one type that differ only along its axis");
    }
    result.shape[op.axis] = total;
    return result;
  }

  Type operator()(const Gather& op) const {
    takes(2);
    need(in_[1].dtype == DType::kI64, "i64 indices");
    Type result = with_axis(op.axis);
    result.shape.insert(result.shape.erase(result.shape.begin() + op.axis), in_[1].shape.begin(),
                        in_[1].shape.end());
    return result;
  }

  Type operator()(const Reduce& op) const {
    takes(1);
    need(reduce_function(op.op, in_[0].dtype) != nullptr, "numbers, and add, multiply, min or max");
    return one_per_row();
  }

  Type operator()(const MatMul& op) const {
    takes(2);
    const Shape& a = in_[0].shape;
    const Shape& b = in_[1].shape;
    const bool batched =
        b.size() == a.size() && b.size() > 2 && std::equal(b.begin(), b.end() - 2, a.begin());
    need(a.size() >= 2 && (b.size() == 2 || batched) && a.back() == b[b.size() - 2],
         "shapes [.., M, K] and [K, N] or [.., K, N]");
    Type result = {sums_of(op.summing), a};
    result.shape.back() = b.back();
    return result;
  }

  Type operator()(const Quantize& op) const {
    scaled(op.blocks);
    need(in_[0].dtype == in_[1].dtype, "a scale of its operand's type");
    return {in_[2].dtype, in_[0].shape};
  }

  Type operator()(const Dequantize& op) const {
    scaled(op.blocks);
    need(in_[0].dtype == in_[2].dtype, "a zero point of its operand's type");
    return {in_[1].dtype, in_[0].shape};
  }

  Type operator()(const RowScale& /*op*/) const {
    takes(1);
    need(in_[0].dtype == DType::kF32, "f32");
    return one_per_row();
  }

  Type operator()(const GroupedMatMul& op) const {
    takes(4);
    const Shape& weights = in_[1].shape;
    need((in_[0].dtype == DType::kF32 || is_half(in_[0].dtype)) && in_[0].rank() >= 2 &&
             in_[1].dtype == DType::kU8 && weights.size() == 2 && static_extents(weights) &&
             weights[0] == in_[0].shape.back(),
         "floats [.., K] and u8 [K, N]");
    need(op.group > 0 && op.group % op.kBlock == 0 &&
             (!op.rounds || exact_div(weights[0], op.kBlock)),
         "whole blocks");
    const Shape groups = {floor_div(weights[0] - 1, op.group) + 1, weights[1]};
    need(in_[2].shape == groups && in_[3] == Type{DType::kU8, groups} &&
             (in_[2].dtype == DType::kF32 || in_[2].dtype == DType::kF16),
         "a scale and a zero point for each group");
    Type result = {DType::kF32, in_[0].shape};
    result.shape.back() = weights[1];
    return result;
  }

  Type operator()(const Conv& op) const {
    takes(2);
    Type result = slid(op.sliding);
    const Shape& weights = in_[1].shape;
    result.dtype = sums_of(op.summing);
    const std::optional<Dim> channels = exact_div(result.shape.back(), op.groups);
    need(op.groups > 0 && channels && weights.size() == 2 &&
             weights[0] == product(op.sliding.kernel) * *channels &&
             exact_div(weights[1], op.groups),
         "channels that match its weights and groups");
    result.shape.back() = weights[1];
    return result;
  }

  Type operator()(const Pool& op) const {
    takes(1);
    need(is_float(in_[0].dtype) ||
             (op.op == ScalarOp::kMax && is_integer(in_[0].dtype) && size_of(in_[0].dtype) == 1),
         "an array of floats");
    need(op.op == ScalarOp::kAdd || op.op == ScalarOp::kMax, "add or max");
    return slid(op.sliding);
  }

  Type operator()(const Resample& op) const {
    takes(3);
    Type result = with_axis(op.axis);
    need(is_float(result.dtype) && in_[1].dtype == DType::kI64 && in_[1].rank() == 2 &&
             in_[2] == Type{result.dtype, in_[1].shape},
         "floats, and matrices of i64 indices and of weights");
    check(Relation::kAtMost, min(in_[1].shape[0], 1), result.shape[op.axis],
          "has no elements to resample");
    result.shape[op.axis] = in_[1].shape[0];
    return result;
  }

  Type operator()(const Softmax& /*op*/) const { return floats(1); }
  Type operator()(const LayerNorm& /*op*/) const { return floats(1); }
  Type operator()(const Gelu& /*op*/) const { return floats(0); }

  Type operator()(const Attention& /*op*/) const {
    need(in_.size() >= 3 && in_.size() <= 5, "three to five operands");
    Type result = attended(in_.subspan(3));
    const Shape& q = in_[0].shape;
    for (const Type& mask : in_.subspan(3))
      need(mask.shape == Shape{q[0], q[1], q[2], in_[2].shape[2]}, "masks [B, H, M, N]");
    return result;
  }

  Type operator()(const RaggedAttention& op) const {
    need(in_.size() == 4 || (!op.causal && (in_.size() == 6 || in_.size() == 7)),
         "offsets, and perhaps positions with one or two masks");
    const std::span<const Type> masks = in_.subspan(std::min(in_.size(), op.kFirstMask));
    Type result = attended(masks);
    const Shape& q = in_[0].shape;
    need(q[0] == 1 && q[2] == in_[1].shape[2] && in_[3].dtype == DType::kI64 && in_[3].rank() == 1,
         "one batch of as many queries as keys, and a vector of i64 offsets");
    for (const Type& mask : masks) {
      const Dim& longest = masks[0].shape[2];
      need(in_[4] == Type{DType::kI64, {q[2]}} &&
               mask.shape == Shape{in_[3].shape[0] - 1, q[1], longest, longest},
           "i64 positions [R] and masks [B, H, T, T]");
    }
    return result;
  }

  Type operator()(const Host& op) const {
    return routine_named(op.routine).infer(op, in_, checks_);
  }

  Type operator()(const ToDims& op) const {
    takes(1);
    need(in_[0] == Type{DType::kI64, {std::ssize(op.symbols)}}, "one i64 for each symbol");
    return {DType::kI64, {0}};
  }

  std::vector<Type> operator()(const If& op) const { return infer_region(op, in_); }
  std::vector<Type> operator()(const Loop& op) const { return infer_region(op, in_, checks_); }

  std::vector<Type> operator()(const Fused& op) const {
    need(op.body != nullptr && !op.body->outputs.empty(), "a body with outputs");
    std::vector<Type> types;
    for (const Node* input : op.body->inputs()) types.push_back(op.body->type(input->output));
    need(std::equal(types.begin(), types.end(), in_.begin(), in_.end()), "its body's input types");
    types.clear();
    for (const GraphOutput& output : op.body->outputs) types.push_back(op.body->type(output.value));
    return types;
  }

 private:
  void need(bool condition, std::string_view what) const {
    if (condition) return;
    fail(ErrorCode::kInvalidModel, "{} needs {}, but has ({})", op_name_, what,
         join(in_, ", ", [](const Type& type) { return to_string(type); }));
  }

  void takes(size_t count) const {
    if (in_.size() != count) need(false, fmt::format("{} operands", count));
  }

  void check(Relation relation, const Dim& a, const Dim& b, const std::string& problem) const {
    require({relation, a, b, "the shape " + to_string(in_[0].shape) + " " + problem}, checks_);
  }

  Type with_axis(int64_t axis) const {
    if (axis < 0 || axis >= in_[0].rank()) need(false, fmt::format("an axis {}", axis));
    return in_[0];
  }

  Type one_per_row() const {
    Type result = with_axis(0);
    result.shape.back() = 1;
    return result;
  }

  Type floats(int least_rank) const {
    takes(1);
    need(is_float(in_[0].dtype) && in_[0].rank() >= least_rank, "an array of floats");
    return in_[0];
  }

  Type attended(std::span<const Type> masks) const {
    const DType dtype = in_[0].dtype;
    bool fits = is_float(dtype) && in_[1].dtype == in_[2].dtype &&
                (in_[1].dtype == dtype || (dtype == DType::kF32 && is_narrow_float(in_[1].dtype)));
    for (const Type& operand : in_.first(3)) fits &= operand.rank() == 4;
    for (const Type& mask : masks)
      fits &= mask.rank() == 4 &&
              (mask.dtype == dtype || (is_half(dtype) && mask.dtype == DType::kF32));
    need(fits, "floats of one type and rank 4");
    const Shape& q = in_[0].shape;
    const Shape& v = in_[2].shape;
    need(in_[1].shape == Shape{q[0], v[1], v[2], q[3]} && v[0] == q[0],
         "shapes [B, H, M, D], [B, G, N, D] and [B, G, N, E]");
    check(Relation::kEqual, floor_div(q[1], v[1]) * v[1], q[1],
          "needs a multiple of the keys' " + to_string(v[1]) + " heads");
    return {dtype, {q[0], q[2], q[1], v[3]}};
  }

  DType sums_of(const Summing& summing) const {
    const DType a = in_[0].dtype;
    const DType b = in_[1].dtype;
    if (summing.in_f32) {
      const auto fits = [](DType dtype) { return dtype == DType::kF32 || is_narrow_float(dtype); };
      need(fits(a) && (fits(b) || b == DType::kI8), "floats of at most 32 bits");
      return DType::kF32;
    }
    if (a == DType::kU8 && b == DType::kI8) {
      need(summing.zero_point >= 0 && summing.zero_point <= UINT8_MAX,
           "a zero point that is a byte");
      return DType::kI32;
    }
    need(a == b && a != DType::kBool, "numbers of one type");
    return a;
  }

  Dim windows(const Dim& size, const Window& window) const {
    for (const Dim& step : {window.size, window.stride, window.dilation}) {
      check(Relation::kAtMost, 1, step, "needs a positive window size, stride and dilation");
    }
    const Dim reach = (window.size - 1) * window.dilation + 1;
    check(Relation::kAtMost, reach, size, "is smaller than a window of " + to_string(reach));
    return window_count(size, window);
  }

  Type slid(const Sliding& sliding) const {
    const size_t spatial = sliding.kernel.size();
    Type result = in_[0];
    need(spatial > 0 && result.shape.size() == spatial + 2 && sliding.strides.size() == spatial &&
             sliding.dilations.size() == spatial && sliding.pads.size() == 2 * spatial,
         "a kernel size, a stride, a dilation and two pads for each spatial axis");
    for (const Dim& pad : sliding.pads)
      check(Relation::kAtMost, 0, pad, "cannot have a negative pad");
    for (size_t i = 0; i < spatial; ++i) {
      const Dim padded = result.shape[i + 1] + sliding.pads[i] + sliding.pads[i + spatial];
      const Window window = {0, sliding.kernel[i], sliding.strides[i], sliding.dilations[i]};
      result.shape[i + 1] = is_one_window(padded, window) ? 1 : windows(padded, window);
    }
    return result;
  }

  void scaled(const Extents& blocks) const {
    takes(3);
    need(blocks.size() == in_[0].shape.size(), "a block size for each axis");
    Shape expected;
    for (size_t axis = 0; axis < blocks.size(); ++axis) {
      need(blocks[axis] >= 0, "block sizes that are not negative");
      expected.push_back(blocks[axis] == 0 ? 1
                                           : floor_div(in_[0].shape[axis] - 1, blocks[axis]) + 1);
    }
    need(in_[1].shape == expected && in_[2].shape == expected && is_float(in_[1].dtype) &&
             (is_integer(in_[2].dtype) || in_[2].dtype == DType::kE4M3),
         "a float scale and an integer or e4m3 zero point for each block");
  }

  std::span<const Type> in_;
  std::vector<Check>& checks_;
  std::string_view op_name_;
};

std::vector<Type> as_list(Type type) { return {std::move(type)}; }
std::vector<Type> as_list(std::vector<Type> types) { return types; }

}  // namespace

Dim window_count(const Dim& size, const Window& window) {
  return floor_div(size - (window.size - 1) * window.dilation - 1, window.stride) + 1;
}

bool is_one_window(const Dim& size, const Window& window) {
  return window.size == size && window.stride == 1 && window.dilation == 1;
}

void require(Check check, std::vector<Check>& checks) {
  if (check.a == check.b || (check.relation == Relation::kEqualOrOne && check.a == 1)) return;
  if (check.relation == Relation::kAtMost && provably_at_most(check.a, check.b)) return;
  if (check.a.is_constant() && check.b.is_constant()) {
    fail(ErrorCode::kInvalidModel, "{}", check.reason);
  }
  checks.push_back(std::move(check));
}

std::vector<Type> infer(const Op& op, std::span<const Type> operands, std::vector<Check>& checks) {
  const Map* map = std::get_if<Map>(&op);
  const Inference inference(operands, checks, map != nullptr ? info(map->op).name : name_of(op));
  std::vector<Type> types =
      std::visit([&](const auto& kind) { return as_list(inference(kind)); }, op);
  for (const Type& type : types) {
    Extents known;
    for (const Dim& size : type.shape) known.push_back(size.is_constant() ? size.constant() : 1);
    element_count(known);
  }
  return types;
}

}  // namespace quench
