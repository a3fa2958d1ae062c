// What the families behind indexing_routines() share.
#pragma once

#include "ir/routines.h"

namespace quench {

// A node as a routine's type rule sees it.
class Signature {
 public:
  // Fails unless the node has that many operands and integers.
  Signature(const Host& op, std::span<const Type> operands, size_t operand_count,
            size_t integer_count);

  void need(bool condition, std::string_view what) const;
  // One of the integers, which must be a constant from `low` to `high`.
  int64_t constant(size_t index, int64_t low, int64_t high) const;
  DType dtype(size_t index) const;
  // The first operand, which must have rows of f32, f64 or i64.
  const Type& rows_of_keys() const;

 private:
  const Host& op_;
  std::span<const Type> operands_;
};

// Calls `visitor` with a zero of the type of rows_of_keys().
template <class Visitor>
void visit_keys(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kF32) return visitor(float{});
  if (dtype == DType::kF64) return visitor(double{});
  return visitor(int64_t{});
}

// Calls task(row of the first operand, row of the result) for all rows, sharing them among threads.
template <class From, class To, class Task>
void for_each_row(const RoutineCall& call, const Task& task) {
  constexpr int64_t kElementsPerTask = 1 << 14;
  if (call.result.size() == 0) return;
  const int64_t from_size = call.operands[0].shape().back();
  const int64_t to_size = call.result.shape().back();
  const int64_t rows = call.result.size() / to_size;
  const int64_t run = kElementsPerTask / (from_size + 1) + 1;
  call.pool.parallel_for((rows + run - 1) / run, [&](int64_t index, int /*thread*/) {
    for (int64_t row = index * run; row < std::min(rows, (index + 1) * run); ++row) {
      task(call.operands[0].elements<From>().subspan(row * from_size, from_size),
           call.result.mutable_elements<To>().subspan(row * to_size, to_size));
    }
  });
}

std::vector<Routine> ordering_routines();
std::vector<Routine> numeric_routines();
std::vector<Routine> packing_routines();

}  // namespace quench
