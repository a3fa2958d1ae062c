// Runs a step's program on tiles that stay in the first-level cache, one operation at a time.
#pragma once

#include "cpu/operations.h"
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
  int64_t tile_rows() const { return tile_rows_; }
  int64_t tile_columns() const { return tile_columns_; }
  size_t scratch_bytes() const { return scratch_bytes_; }

  // `accumulator` holds the anchor's result for `block`, if there is an anchor.
  void run(const Launch& launch, const Block& block, Rows accumulator, std::byte* scratch) const;

 private:
  enum class Action { kCall, kLoad, kLoadIndirect, kAccumulator, kRepeat };

  struct Statement {
    Action action = Action::kCall;
    // Its arguments are statements.
    Operation operation;
    int64_t width = 0;
    bool per_row = false;
    // It has one column, but reads all.
    bool reduces = false;
    // Where in the scratch memory its value goes, unless that is stored or is read in place.
    size_t slot = 0;
    std::optional<size_t> store = {};
    StoreLayout layout = {};
    StridedRows source = {};
    StridedRows indices = {};
    int64_t index_stride = 0;
    int64_t index_limit = 0;
  };

  static Statement bind_statement(const Program& program, const Operation& operation,
                                  const Bindings& bindings);
  void assign_slots(size_t slot_bytes);
  void run_tile(const Launch& launch, const Block& tile, Rows accumulator,
                std::byte* scratch) const;
  void call(const Statement& statement, const Block& tile, Rows out, const Rows* values) const;
  static void load_indirect(const Statement& statement, const Launch& launch, const Block& block,
                            Rows out);

  std::vector<Statement> statements_;
  // Those whose rows are not evenly spaced, and so cut tiles short.
  std::vector<StoreLayout> uneven_stores_;
  bool needs_whole_rows_ = false;
  int64_t tile_rows_;
  int64_t tile_columns_;
  size_t scratch_bytes_ = 0;
};

}  // namespace quench::cpu
