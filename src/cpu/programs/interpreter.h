// Runs a step's program on tiles that stay in the first-level cache, one operation at a time.
#pragma once

#include "cpu/programs/gather.h"
#include "cpu/programs/operations.h"
#include "plan/backend.h"
#include "plan/store_layout.h"

namespace quench::cpu {

class Interpreter {
 public:
  // `widest_block` is the most columns that run() will be given.
  Interpreter(const Program& program, const std::vector<Operation>& operations,
              const Bindings& bindings, int64_t widest_block);

  // A program with row ops must be given whole rows.
  bool needs_whole_rows() const { return needs_whole_rows_; }
  size_t scratch_bytes() const { return scratch_bytes_; }

  // `accumulator` holds the anchor's result for `block`, if there is an anchor.
  void run(const Launch& launch, const Block& block, Rows accumulator, std::byte* scratch) const;

 private:
  enum class Action { kCall, kCopy, kLoad, kLoadIndirect, kAccumulator, kRepeat };

  struct Statement {
    Action action = Action::kCall;
    // Its arguments are statements.
    Operation operation;
    int64_t width = 0;
    bool per_row = false;
    // It has one column, but reads all.
    bool reduces = false;
    // A load, or a repeat of one, that is the same for every row.
    bool is_invariant = false;
    // Where in the scratch memory its value goes, unless that is stored or is read in place.
    size_t slot = 0;
    std::optional<size_t> store = {};
    StoreLayout layout = {};
    StridedRows source = {};
    std::optional<IndirectRows> indirect = {};
  };

  static Statement bind_statement(const Program& program, const Operation& operation,
                                  const Bindings& bindings);
  void store_in_place_of_copies();
  void choose_tile(int64_t rows, int64_t columns, int64_t widest_block);
  void assign_slots();
  void make_invariants(const Launch& launch, const Block& tile, std::byte* scratch) const;
  void run_tile(const Launch& launch, const Block& tile, Rows accumulator,
                std::byte* scratch) const;
  void call(const Statement& statement, const Block& tile, Rows out, const Rows* values) const;

  std::vector<Statement> statements_;
  // Those whose rows are not evenly spaced, and so cut tiles short.
  std::vector<StoreLayout> uneven_stores_;
  bool needs_whole_rows_ = false;
  int64_t accumulator_width_ = 0;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
  size_t indices_slot_ = 0;
  size_t scratch_bytes_ = 0;
};

}  // namespace quench::cpu
