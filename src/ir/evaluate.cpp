#include "ir/evaluate.h"

#include <numeric>

#include "base/arrays.h"
#include "base/checked.h"
#include "ir/access.h"
#include "ir/decompose.h"
#include "ir/infer.h"
#include "ir/routines.h"

namespace quench {
namespace {

using Operands = std::span<const Tensor>;

// Sum is double for floats. Integers are summed in uint64_t, which wraps as they do.
template <class Sum>
Tensor multiply_matrices(const Tensor& a, const Tensor& b, DType sum_type, Sum a_offset) {
  const int64_t rows = a.shape()[a.rank() - 2];
  const int64_t depth = a.shape().back();
  const int64_t columns = b.shape().back();
  const Tensor wide_a = cast(a, sum_type);
  const Tensor wide_b = cast(b, sum_type);
  Extents shape = a.shape();
  shape.back() = columns;
  Tensor result(sum_type, shape);
  for (int64_t i = 0; i * columns < result.size(); ++i) {
    const Sum* right =
        wide_b.elements<Sum>().data() + (b.rank() == 2 ? 0 : i / rows * depth * columns);
    Sum* sums = result.mutable_elements<Sum>().data() + i * columns;
    for (int64_t k = 0; k < depth; ++k) {
      const Sum left = wide_a.elements<Sum>()[i * depth + k] - a_offset;
      for (int64_t j = 0; j < columns; ++j) sums[j] += left * right[k * columns + j];
    }
  }
  return result;
}

struct Evaluation {
  Operands in;
  const Bindings& bindings;

  Tensor operator()(const Input& /*op*/) const { return in[0]; }
  Tensor operator()(const Const& op) const { return op.plain(); }

  Tensor operator()(const Iota& op) const {
    Tensor result(DType::kI64, {op.size.evaluate(bindings)});
    const std::span<int64_t> elements = result.mutable_elements<int64_t>();
    std::iota(elements.begin(), elements.end(), 0);
    return result;
  }

  Tensor operator()(const FromDims& op) const {
    return integer_tensor_of(op.dtype, op.shape, evaluate(op.values, bindings));
  }

  Tensor operator()(const Reshape& op) const {
    return in[0].reshaped(evaluate(op.shape, bindings));
  }
  Tensor operator()(const Transpose& op) const { return view(op); }
  Tensor operator()(const Broadcast& op) const {
    return view(Broadcast{to_shape(evaluate(op.shape, bindings))});
  }
  Tensor operator()(const Slice& op) const { return view(op); }
  Tensor operator()(const Window& op) const { return view(op); }

  Tensor operator()(const Map& op) const {
    const ScalarInfo& scalar = info(op.op);
    const DType dtype = in.back().dtype();
    Tensor result(scalar.result == ScalarInfo::Result::kBool ? DType::kBool : dtype, in[0].shape());
    std::vector<const void*> operands;
    for (const Tensor& operand : in) operands.push_back(operand.data());
    scalar.function(dtype)(operands.data(), result.mutable_data(), result.size());
    return result;
  }

  Tensor operator()(const Cast& op) const { return cast(in[0], op.dtype); }
  Tensor operator()(const Concat& op) const { return concatenate(in, static_cast<int>(op.axis)); }

  Tensor operator()(const Gather& op) const {
    const Tensor& table = in[0];
    Extents shape = table.shape();
    const int64_t size = shape[op.axis];
    const int64_t outer = element_count(std::span(shape).first(op.axis));
    const size_t run =
        element_count(std::span(shape).subspan(op.axis + 1)) * size_of(table.dtype());
    shape.insert(shape.erase(shape.begin() + op.axis), in[1].shape().begin(), in[1].shape().end());
    Tensor result(table.dtype(), shape);
    std::byte* to = result.mutable_data();
    for (int64_t i = 0; i < outer; ++i) {
      for (const int64_t index : in[1].elements<int64_t>()) {
        if (index < -size || index >= size) fail_on_index(index, size);
        to = std::copy_n(table.data() + (i * size + (index < 0 ? index + size : index)) * run, run,
                         to);
      }
    }
    return result;
  }

  Tensor operator()(const Reduce& op) const {
    Extents shape = in[0].shape();
    const int64_t columns = std::exchange(shape.back(), 1);
    Tensor result(in[0].dtype(), shape);
    const ReduceFunction reduce = reduce_function(op.op, result.dtype());
    const size_t width = size_of(result.dtype());
    for (int64_t i = 0; i < result.size(); ++i) {
      reduce(in[0].data() + i * columns * width, result.mutable_data() + i * width, columns);
    }
    return result;
  }

  Tensor operator()(const MatMul& op) const {
    const DType dtype = in[0].dtype();
    if (is_float(dtype))
      return cast(multiply_matrices<double>(in[0], in[1], DType::kF64, 0),
                  op.summing.in_f32 ? DType::kF32 : dtype);
    const bool eight_bit = dtype != in[1].dtype();
    return cast(multiply_matrices<uint64_t>(in[0], in[1], DType::kU64,
                                            eight_bit ? op.summing.zero_point : 0),
                eight_bit ? DType::kI32 : dtype);
  }

  // The composites.
  Tensor operator()(const Quantize& op) const { return by_definition(op); }
  Tensor operator()(const Dequantize& op) const { return by_definition(op); }
  Tensor operator()(const RowScale& op) const { return by_definition(op); }
  Tensor operator()(const Softmax& op) const { return by_definition(op); }
  Tensor operator()(const LayerNorm& op) const { return by_definition(op); }
  Tensor operator()(const Gelu& op) const { return by_definition(op); }
  Tensor operator()(const Attention& op) const { return by_definition(op); }
  Tensor operator()(const RaggedAttention& op) const {
    check_offsets(in[3].elements<int64_t>(), in[0].shape()[2]);
    return by_definition(op);
  }
  Tensor operator()(const GroupedMatMul& op) const { return by_definition(op); }
  Tensor operator()(const Resample& op) const { return by_definition(op); }
  Tensor operator()(const Conv& op) const {
    return by_definition(Conv{bound(op.sliding), op.groups, op.summing});
  }
  Tensor operator()(const Pool& op) const { return by_definition(Pool{op.op, bound(op.sliding)}); }

  Tensor operator()(Host op) const {
    const Extents integers = evaluate(op.integers, bindings);
    op.integers = to_shape(integers);
    std::vector<Type> types;
    for (const Tensor& operand : in) types.push_back({operand.dtype(), to_shape(operand.shape())});
    std::vector<Check> checks;
    const Type type = infer(op, types, checks)[0];
    Tensor result(type.dtype, evaluate(type.shape, {}));
    Scratch scratch;
    ThreadPool pool(1);
    routine_named(op.routine).run({in, integers, op.reals, result, scratch, pool});
    return result;
  }

  // A barrier defines symbols for the nodes after it, so it runs only as part of its graph.
  template <class Barrier>
    requires requires(Barrier op) { op.symbols; }
  Tensor operator()(const Barrier& /*op*/) const {
    fail(ErrorCode::kInternal, "{} cannot be evaluated alone", Barrier::kName);
  }

  std::vector<Tensor> operator()(const Fused& op) const {
    return evaluate_body(*op.body, in, bindings);
  }

  Sliding bound(Sliding sliding) const {
    sliding.kernel = to_shape(evaluate(sliding.kernel, bindings));
    sliding.pads = to_shape(evaluate(sliding.pads, bindings));
    return sliding;
  }

  Tensor view(const Op& op) const {
    const Access access = Access::dense(to_shape(in[0].shape())).then(op).value_or(Access());
    const BoundAccess bound = bind(access, bindings, in[0].size());
    return strided_copy(in[0], bound.shape, bound.strides, bound.offset);
  }

  Tensor by_definition(const Op& op) const {
    Builder b;
    std::vector<Value> operands;
    for (const Tensor& operand : in)
      operands.push_back(b.add(Input{"", operand.dtype(), to_shape(operand.shape())}));
    b.output("", decompose(op, operands));
    return evaluate_body(b.finish(), in, bindings)[0];
  }
};

std::vector<Tensor> as_list(Tensor tensor) { return {std::move(tensor)}; }
std::vector<Tensor> as_list(std::vector<Tensor> tensors) { return tensors; }

}  // namespace

void fail_on_index(int64_t index, int64_t size) {
  fail(ErrorCode::kInvalidInput, "index {} is out of range for an axis of size {}", index, size);
}

void check_offsets(std::span<const int64_t> offsets, int64_t tokens) {
  if (!offsets.empty() && offsets.front() == 0 && offsets.back() == tokens &&
      std::ranges::is_sorted(offsets))
    return;
  fail(ErrorCode::kInvalidInput, "the offsets must rise from 0 to the number of tokens, {}",
       tokens);
}

std::vector<Tensor> evaluate_op(const Op& op, Operands operands, const Bindings& bindings) {
  const Evaluation evaluation = {operands, bindings};
  return std::visit([&](const auto& kind) { return as_list(evaluation(kind)); }, op);
}

}  // namespace quench
