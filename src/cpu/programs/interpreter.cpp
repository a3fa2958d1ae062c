#include "cpu/programs/interpreter.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/memory.h"

namespace quench::cpu {
namespace {

// A few slots of this many floats fit the first-level cache, and dispatch costs about 2%.
constexpr int64_t kTileElements = 1024;
// Rows this short are worth running as one long row, for which every operand must be dense.
constexpr int64_t kShortRow = 32;
// A tile of a transposed operand takes whole cache lines of it, unless its rows are too long.
constexpr int64_t kTransposedRows = 16;
constexpr int64_t kLargestTransposedTile = 1 << 16;

void repeat(Rows values, const Block& tile, int64_t width, Rows out) {
  visit_width(width, [=]<class T>(T) {
    for (int64_t i = 0; i < tile.rows; ++i)
      std::fill_n(out.row<T>(i), tile.columns, *values.row<T>(i));
  });
}

// Of dense rows, in ever longer copies.
void repeat_first_row(Rows dense, int64_t rows) {
  for (int64_t done = 1; done < rows; done *= 2)
    std::copy_n(dense.data, std::min(done, rows - done) * dense.stride, dense.row(done));
}

}  // namespace

Interpreter::Interpreter(const Program& program, const std::vector<Operation>& operations,
                         const Bindings& bindings, int64_t widest_block) {
  if (program.anchor)
    accumulator_width_ = static_cast<int64_t>(size_of(program.anchor->result.dtype));
  std::vector<int> statement_of(program.instructions.size());
  statements_.reserve(operations.size());
  for (const Operation& operation : operations) {
    statement_of[operation.result] = static_cast<int>(statements_.size());
    Statement& statement = statements_.emplace_back(bind_statement(program, operation, bindings));
    for (int& argument : statement.operation.arguments) argument = statement_of[argument];
    if (statement.action == Action::kRepeat)
      statement.is_invariant = statements_[statement.operation.arguments[0]].is_invariant;
    if (!statement.layout.is_even()) uneven_stores_.push_back(statement.layout);
  }
  needs_whole_rows_ = std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    return std::holds_alternative<Op>(instruction.action) &&
           is_row_op(std::get<Op>(instruction.action));
  });
  store_in_place_of_copies();
  choose_tile(program.space.rows.evaluate(bindings), program.space.columns.evaluate(bindings),
              widest_block);
  assign_slots();
}

Interpreter::Statement Interpreter::bind_statement(const Program& program,
                                                   const Operation& operation,
                                                   const Bindings& bindings) {
  const Instruction& instruction = program.instructions[operation.result];
  Statement statement = {
      .operation = operation,
      .width = static_cast<int64_t>(size_of(instruction.dtype)),
      .per_row = instruction.per_row,
      .reduces = instruction.as<Reduce>() != nullptr || instruction.as<RowScale>() != nullptr};
  if (const auto store = std::ranges::find(program.stores, operation.result);
      store != program.stores.end()) {
    statement.store = store - program.stores.begin();
    statement.layout = {program, *statement.store, bindings};
  }
  if (instruction.is(ScalarOp::kCopy)) statement.action = Action::kCopy;
  if (std::holds_alternative<Accumulator>(instruction.action))
    statement.action = Action::kAccumulator;
  if (std::holds_alternative<Repeat>(instruction.action)) statement.action = Action::kRepeat;
  const auto* load = std::get_if<Load>(&instruction.action);
  if (load == nullptr) return statement;
  if (load->indirection) {
    statement.action = Action::kLoadIndirect;
    statement.indirect.emplace(*load, bindings);
  } else {
    statement.action = Action::kLoad;
    statement.source = {load->operand, bindings};
    statement.is_invariant = statement.source.has_equal_rows();
  }
  return statement;
}

// What a stored copy reads is made where it is stored, and the copy then finds nothing to do.
void Interpreter::store_in_place_of_copies() {
  for (Statement& copy : statements_) {
    if (copy.action != Action::kCopy || !copy.store) continue;
    Statement& source = statements_[copy.operation.arguments[0]];
    if (source.store || source.is_invariant) continue;
    source.store = copy.store;
    source.layout = copy.layout;
  }
}

void Interpreter::choose_tile(int64_t rows, int64_t columns, int64_t widest_block) {
  const bool reads_transposed = std::ranges::any_of(statements_, [](const Statement& statement) {
    return statement.action == Action::kLoad && statement.source.is_transposed();
  });
  const int64_t least_rows = std::clamp<int64_t>(rows, 1, reads_transposed ? kTransposedRows : 1);
  tile_columns_ = std::max<int64_t>(
      needs_whole_rows_ ? columns : std::min(widest_block, kTileElements / least_rows / 16 * 16),
      1);
  // An epilogue of one operation needs no slots, unless for invariants.
  const bool is_one_pass = accumulator_width_ > 0 && tile_columns_ > kShortRow &&
                           std::ranges::count(statements_, Action::kCall, &Statement::action) == 1;
  tile_rows_ = std::max<int64_t>(kTileElements * (is_one_pass ? 4 : 1) / tile_columns_, 1);
  if (least_rows * tile_columns_ <= kLargestTransposedTile)
    tile_rows_ = std::max(tile_rows_, least_rows);
}

// The scratch memory starts with each statement's Rows. A slot is free again after its last reader,
// unless it holds an invariant.
void Interpreter::assign_slots() {
  std::vector<size_t> last_reader(statements_.size());
  int64_t widest_element = 0;
  for (size_t i = 0; i < statements_.size(); ++i) {
    for (const int argument : statements_[i].operation.arguments) last_reader[argument] = i;
    widest_element = std::max(widest_element, statements_[i].width);
  }
  scratch_bytes_ = round_up(std::ssize(statements_) * int64_t{sizeof(Rows)}, kAlignment);
  const auto new_slot = [&](int64_t width) {
    return std::exchange(scratch_bytes_,
                         scratch_bytes_ + round_up(tile_rows_ * tile_columns_ * width, kAlignment));
  };
  std::vector<size_t> free_slots;
  for (size_t i = 0; i < statements_.size(); ++i) {
    Statement& statement = statements_[i];
    if (statement.indirect && indices_slot_ == 0) indices_slot_ = new_slot(sizeof(int64_t));
    if (statement.is_invariant) {
      statement.slot = new_slot(statement.width);
    } else if (!statement.store) {
      if (free_slots.empty()) free_slots.push_back(new_slot(widest_element));
      statement.slot = free_slots.back();
      free_slots.pop_back();
    }
    for (const int argument : statement.operation.arguments) {
      const Statement& read = statements_[argument];
      if (last_reader[argument] != i || read.store || read.is_invariant) continue;
      free_slots.push_back(read.slot);
      last_reader[argument] = 0;
    }
  }
}

void Interpreter::run(const Launch& launch, const Block& block, Rows accumulator,
                      std::byte* scratch) const {
  const bool is_one_tile_wide = block.columns <= tile_columns_;
  for (int64_t row = 0, rows = 0; row < block.rows; row += rows) {
    const int64_t most_rows = rows = std::min(tile_rows_, block.rows - row);
    for (const StoreLayout& store : uneven_stores_)
      rows = store.rows_in_run(block.first_row + row, rows);
    // At least once: rows without columns still have a sum.
    for (int64_t column = 0; column < std::max<int64_t>(block.columns, 1);
         column += tile_columns_) {
      const Block tile = {block.first_row + row, rows, block.first_column + column,
                          std::min(tile_columns_, block.columns - column)};
      if (row == 0 || !is_one_tile_wide)
        make_invariants(launch, {0, most_rows, tile.first_column, tile.columns}, scratch);
      Rows sums = accumulator;
      if (sums.data != nullptr) sums.data = accumulator.row(row) + column * accumulator_width_;
      run_tile(launch, tile, sums, scratch);
    }
  }
}

void Interpreter::make_invariants(const Launch& launch, const Block& tile,
                                  std::byte* scratch) const {
  auto* values = reinterpret_cast<Rows*>(scratch);
  for (size_t i = 0; i < statements_.size(); ++i) {
    const Statement& statement = statements_[i];
    if (!statement.is_invariant) continue;
    const Block row =
        statement.per_row ? Block{0, 1, 0, 1} : Block{0, 1, tile.first_column, tile.columns};
    const Rows slot = {scratch + statement.slot, row.columns * statement.width};
    const bool is_dense = tile.columns <= kShortRow && !statement.per_row;
    if (statement.action == Action::kRepeat) {
      const Block all = {0, 1, 0, row.columns * (is_dense ? tile.rows : 1)};
      repeat(values[statement.operation.arguments[0]], all, statement.width, slot);
      values[i] = {slot.data, is_dense ? slot.stride : 0};
    } else if (is_dense) {
      statement.source.copy(launch.inputs, row, slot);
      repeat_first_row(slot, tile.rows);
      values[i] = slot;
    } else {
      values[i] = {statement.source.fetch(launch.inputs, row, slot.data).data, 0};
    }
  }
}

void Interpreter::run_tile(const Launch& launch, const Block& tile, Rows accumulator,
                           std::byte* scratch) const {
  auto* values = reinterpret_cast<Rows*>(scratch);
  for (size_t i = 0; i < statements_.size(); ++i) {
    const Statement& statement = statements_[i];
    if (statement.is_invariant) continue;
    const Block block = statement.per_row ? Block{tile.first_row, tile.rows, 0, 1} : tile;
    Rows out = {scratch + statement.slot, block.columns * statement.width};
    if (statement.store) {
      out.stride = statement.layout.row_stride();
      out.data = launch.outputs[*statement.store] + statement.layout.offset_of(block.first_row) +
                 block.first_column * statement.width;
    }
    values[i] = out;
    switch (statement.action) {
      case Action::kCall:
        call(statement, statement.reduces ? tile : block, out, values);
        break;
      case Action::kCopy:
        if (const Rows from = values[statement.operation.arguments[0]]; from.data != out.data)
          copy_block(from, block.rows, block.columns, statement.width, out);
        break;
      case Action::kLoad:
        if (statement.store) statement.source.copy(launch.inputs, block, out);
        if (!statement.store) values[i] = statement.source.fetch(launch.inputs, block, out.data);
        break;
      case Action::kLoadIndirect:
        statement.indirect->copy(launch, block, out, scratch + indices_slot_);
        break;
      case Action::kRepeat:
        repeat(values[statement.operation.arguments[0]], block, statement.width, out);
        break;
      case Action::kAccumulator:
        if (statement.store)
          copy_block(accumulator, block.rows, block.columns, statement.width, out);
        if (!statement.store) values[i] = accumulator;
        break;
    }
  }
}

void Interpreter::call(const Statement& statement, const Block& tile, Rows out,
                       const Rows* values) const {
  const Operation& operation = statement.operation;
  Call call = {out, {}, tile.rows, tile.columns, operation.attribute};
  bool is_dense = operation.is_elementwise && out.stride == tile.columns * statement.width;
  for (size_t i = 0; i < operation.arguments.size(); ++i) {
    call.in[i] = values[operation.arguments[i]];
    if (i + operation.scalars >= operation.arguments.size()) continue;
    is_dense =
        is_dense && call.in[i].stride == tile.columns * statements_[operation.arguments[i]].width;
  }
  if (is_dense) call.columns *= std::exchange(call.rows, 1);
  operation.function(call);
}

}  // namespace quench::cpu
