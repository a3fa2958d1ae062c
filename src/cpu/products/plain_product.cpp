// Products of the types that have no microkernels: loops that the compiler vectorizes.
#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "cpu/kernels.h"
#include "cpu/programs/interpreter.h"

namespace quench::cpu {
namespace {

// A block of each operand, and the sums, fit the second-level cache in any type.
constexpr int64_t kRows = 64;
constexpr int64_t kColumns = 64;
constexpr int64_t kDepth = 64;
constexpr int64_t kBlockBytes = kRows * kColumns * sizeof(double);

using Accumulate = void (*)(Rows a, Rows b, Rows sums, const Block& block, int64_t depth,
                            int zero_point);

// Integers are unsigned here, and so wrap around. `Wide` avoids their promotion to int.
template <class A, class B = A, class Sum = A>
void accumulate(Rows a, Rows b, Rows sums, const Block& block, int64_t depth, int zero_point) {
  using Wide = std::common_type_t<Sum, uint32_t>;
  const int64_t columns = block.columns;
  for (int64_t i = 0; i < block.rows; ++i) {
    Sum* __restrict row = sums.row<Sum>(i);
    for (int64_t k = 0; k < depth; ++k) {
      const Wide left = static_cast<Wide>(a.row<A>(i)[k]) - zero_point;
      const B* right = b.row<B>(k);
      for (int64_t j = 0; j < columns; ++j)
        row[j] = static_cast<Sum>(row[j] + left * static_cast<Wide>(right[j]));
    }
  }
}

Accumulate accumulate_for(DType a, DType b) {
  if (a == DType::kU8 && b == DType::kI8) return accumulate<uint8_t, int8_t, uint32_t>;
  if (a != b) return nullptr;
  if (is_float(a)) return a == DType::kF64 ? accumulate<double> : nullptr;
  return visit_width(size_of(a), []<class T>(T) { return Accumulate{accumulate<T>}; });
}

class PlainProduct : public BoundKernel {
 public:
  PlainProduct(const Program& program, const std::vector<Operation>& epilogue, Accumulate function,
               const Bindings& bindings)
      : accumulate_(function),
        a_(program.anchor->operands[0], bindings),
        b_(program.anchor->operands[1], bindings),
        sum_width_(static_cast<int64_t>(size_of(program.anchor->result.dtype))),
        epilogue_(program, epilogue, bindings, kColumns) {
    if (program.anchor->operands[0].dtype != program.anchor->operands[1].dtype)
      zero_point_ = static_cast<int>(std::get<MatMul>(program.anchor->op).summing.zero_point);
    const Shape& right = program.anchor->operands[1].access.shape;
    batches_ = product(std::span(right).first(right.size() - 2)).evaluate(bindings);
    rows_ = batches_ > 0 ? a_.rows() / batches_ : 0;
  }

  size_t scratch_bytes() const override { return epilogue_.scratch_bytes() + 3 * kBlockBytes; }

  void run(const Launch& launch) const override {
    const int64_t across = ceil_div(b_.columns(), kColumns);
    const int64_t down = ceil_div(rows_, kRows);
    launch.pool.parallel_for(batches_ * down * across, [&](int64_t task, int thread) {
      const int64_t batch = task / across / down;
      const int64_t row = task / across % down * kRows;
      const int64_t column = task % across * kColumns;
      const Block block = {batch * rows_ + row, std::min(kRows, rows_ - row), column,
                           std::min(kColumns, b_.columns() - column)};
      run_block(launch, batch, block, launch.scratch[thread]);
    });
  }

 private:
  void run_block(const Launch& launch, int64_t batch, const Block& block,
                 std::byte* scratch) const {
    const Rows sums = {scratch + epilogue_.scratch_bytes(), block.columns * sum_width_};
    std::fill_n(sums.data, block.rows * sums.stride, std::byte{0});
    for (int64_t k = 0; k < a_.columns(); k += kDepth) {
      const int64_t depth = std::min(kDepth, a_.columns() - k);
      const Block left = {block.first_row, block.rows, k, depth};
      const Block right = {batch * a_.columns() + k, depth, block.first_column, block.columns};
      accumulate_(a_.fetch(launch.inputs, left, sums.data + kBlockBytes),
                  b_.fetch(launch.inputs, right, sums.data + 2 * kBlockBytes), sums, block, depth,
                  zero_point_);
    }
    epilogue_.run(launch, block, sums, scratch);
  }

  Accumulate accumulate_;
  StridedRows a_;
  StridedRows b_;
  int64_t sum_width_;
  Interpreter epilogue_;
  int zero_point_ = 0;
  int64_t batches_;
  // Of one batch.
  int64_t rows_;
};

}  // namespace

std::vector<Candidate> plain_product_candidates(const SharedStep& step, Isa isa) {
  const std::vector<Operand>& operands = step->program.anchor->operands;
  const Accumulate function = accumulate_for(operands[0].dtype, operands[1].dtype);
  const std::optional<Const>& weights = step->constants[operands[1].input];
  const std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (function == nullptr || !epilogue || (weights && !weights->layout.empty())) return {};
  return {{"plain_product", [step, epilogue, function](const Bindings& bindings, int /*threads*/) {
             return std::make_unique<PlainProduct>(step->program, *epilogue, function, bindings);
           }}};
}

}  // namespace quench::cpu
