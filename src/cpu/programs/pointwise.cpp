// Steps without an anchor: the interpreter alone.
#include <algorithm>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/programs/interpreter.h"

namespace quench::cpu {
namespace {

// Less than this is done before another thread could start.
constexpr int64_t kLeastElementsPerTask = 4096;

class PointwiseKernel : public BoundKernel {
 public:
  PointwiseKernel(const Program& program, const std::vector<Operation>& operations,
                  const Bindings& bindings, int threads)
      : rows_(program.space.rows.evaluate(bindings)),
        columns_(program.space.columns.evaluate(bindings)),
        interpreter_(program, operations, bindings, columns_) {
    const int64_t tasks = std::clamp<int64_t>(rows_ * columns_ / kLeastElementsPerTask, 1,
                                              threads == 1 ? 1 : 2 * threads);
    row_tasks_ = std::min(tasks, rows_);
    // A value per row would be stored by every task that has part of the row.
    const bool can_split_rows =
        !interpreter_.needs_whole_rows() && std::ranges::none_of(program.stores, [&](int store) {
          return program.instructions[store].per_row;
        });
    if (can_split_rows && rows_ > 0) column_tasks_ = tasks / row_tasks_;
  }

  size_t scratch_bytes() const override { return interpreter_.scratch_bytes(); }

  void run(const Launch& launch) const override {
    launch.pool.parallel_for(row_tasks_ * column_tasks_, [&](int64_t task, int thread) {
      const auto [first_row, rows] = even_part(rows_, row_tasks_, task / column_tasks_);
      const auto [first_column, columns] = even_part(columns_, column_tasks_, task % column_tasks_);
      interpreter_.run(launch, {first_row, rows, first_column, columns}, {},
                       launch.scratch[thread]);
    });
  }

 private:
  int64_t rows_;
  int64_t columns_;
  Interpreter interpreter_;
  int64_t row_tasks_;
  int64_t column_tasks_ = 1;
};

}  // namespace

std::vector<Candidate> pointwise_candidates(const SharedStep& step, Isa isa) {
  const std::optional<std::vector<Operation>> operations = select_operations(step->program, isa);
  if (!operations) return {};
  return {{fmt::format("pointwise_{}", name_of(isa)),
           [step, operations](const Bindings& bindings, int threads) {
             return std::make_unique<PointwiseKernel>(step->program, *operations, bindings,
                                                      threads);
           }}};
}

}  // namespace quench::cpu
