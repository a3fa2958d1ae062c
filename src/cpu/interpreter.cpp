#include "cpu/interpreter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/memory.h"

namespace quench::cpu {
namespace {

// A few slots of this many floats fit the first-level cache, and dispatch costs about 2%.
constexpr int64_t kTileElements = 1024;

// Where all rows have the same value, one row is enough.
Rows repeat(Rows values, const Block& tile, int64_t width, Rows out) {
  if (values.stride == 0) out.stride = 0;
  visit_width(width, [&]<class T>(T) {
    for (int64_t i = 0; i < (out.stride == 0 ? 1 : tile.rows); ++i) {
      std::fill_n(out.row<T>(i), tile.columns, *values.row<T>(i));
    }
  });
  return out;
}

}  // namespace

Interpreter::Interpreter(const Program& program, const std::vector<Operation>& operations,
                         const Bindings& bindings, int64_t widest_block) {
  const int64_t columns = program.space.columns.evaluate(bindings);
  std::vector<int> statement_of(program.instructions.size());
  int64_t widest_element = 0;
  for (const Operation& operation : operations) {
    statement_of[operation.result] = static_cast<int>(statements_.size());
    Statement& statement = statements_.emplace_back(bind_statement(program, operation, bindings));
    for (int& argument : statement.operation.arguments) argument = statement_of[argument];
    widest_element = std::max(widest_element, statement.width);
    if (!statement.layout.is_even()) uneven_stores_.push_back(statement.layout);
  }
  needs_whole_rows_ = std::ranges::any_of(program.instructions, [](const Instruction& instruction) {
    return std::holds_alternative<Op>(instruction.action) &&
           is_row_op(std::get<Op>(instruction.action));
  });
  tile_columns_ =
      std::max<int64_t>(needs_whole_rows_ ? columns : std::min(widest_block, kTileElements), 1);
  tile_rows_ = std::max<int64_t>(kTileElements / tile_columns_, 1);
  assign_slots(round_up(tile_rows_ * tile_columns_ * widest_element, kAlignment));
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
  if (std::holds_alternative<Accumulator>(instruction.action))
    statement.action = Action::kAccumulator;
  if (std::holds_alternative<Repeat>(instruction.action)) statement.action = Action::kRepeat;
  const auto* load = std::get_if<Load>(&instruction.action);
  if (load == nullptr) return statement;
  statement.action = load->indirection ? Action::kLoadIndirect : Action::kLoad;
  if (load->indirection) {
    statement.indices = {load->indirection->indices, bindings};
    statement.index_stride = load->indirection->stride.evaluate(bindings) * statement.width;
    statement.index_limit = load->indirection->size.evaluate(bindings);
    // An empty table has no element to bind; every index into it is a fault.
    if (statement.index_limit == 0) return statement;
  }
  statement.source = {load->operand, bindings};
  return statement;
}

// The scratch memory starts with each statement's Rows. A slot is free again after its last reader.
void Interpreter::assign_slots(size_t slot_bytes) {
  std::vector<size_t> last_reader(statements_.size());
  for (size_t i = 0; i < statements_.size(); ++i) {
    for (const int argument : statements_[i].operation.arguments) last_reader[argument] = i;
  }
  scratch_bytes_ = round_up(std::ssize(statements_) * int64_t{sizeof(Rows)}, kAlignment);
  std::vector<size_t> free_slots;
  for (size_t i = 0; i < statements_.size(); ++i) {
    if (!statements_[i].store) {
      if (free_slots.empty())
        free_slots.push_back(std::exchange(scratch_bytes_, scratch_bytes_ + slot_bytes));
      statements_[i].slot = free_slots.back();
      free_slots.pop_back();
    }
    for (const int argument : statements_[i].operation.arguments) {
      if (last_reader[argument] != i || statements_[argument].store) continue;
      free_slots.push_back(statements_[argument].slot);
      last_reader[argument] = 0;
    }
  }
}

void Interpreter::run(const Launch& launch, const Block& block, Rows accumulator,
                      std::byte* scratch) const {
  for (int64_t row = 0, rows = 0; row < block.rows; row += rows) {
    rows = std::min(tile_rows_, block.rows - row);
    for (const StoreLayout& store : uneven_stores_)
      rows = store.rows_in_run(block.first_row + row, rows);
    // At least once: rows without columns still have a sum.
    for (int64_t column = 0; column < std::max<int64_t>(block.columns, 1);
         column += tile_columns_) {
      const Block tile = {block.first_row + row, rows, block.first_column + column,
                          std::min(tile_columns_, block.columns - column)};
      Rows sums = accumulator;
      if (sums.data != nullptr) sums.data = accumulator.row(row) + column * sizeof(float);
      run_tile(launch, tile, sums, scratch);
    }
  }
}

void Interpreter::run_tile(const Launch& launch, const Block& tile, Rows accumulator,
                           std::byte* scratch) const {
  auto* values = reinterpret_cast<Rows*>(scratch);
  Rows* value = values;
  for (const Statement& statement : statements_) {
    const Block block = statement.per_row ? Block{tile.first_row, tile.rows, 0, 1} : tile;
    Rows out = {scratch + statement.slot, block.columns * statement.width};
    if (statement.store) {
      out.stride = statement.layout.row_stride();
      out.data = launch.outputs[*statement.store] + statement.layout.offset_of(block.first_row) +
                 block.first_column * statement.width;
    }
    switch (statement.action) {
      case Action::kCall:
        call(statement, statement.reduces ? tile : block, out, values);
        break;
      case Action::kLoad:
        out = statement.source.fetch(launch.inputs, block, out.data);
        break;
      case Action::kLoadIndirect:
        load_indirect(statement, launch, block, out);
        break;
      case Action::kRepeat:
        out = repeat(values[statement.operation.arguments[0]], block, statement.width, out);
        break;
      case Action::kAccumulator:
        for (int64_t i = 0; statement.store && i < block.rows; ++i) {
          std::memcpy(out.row(i), accumulator.row(i), block.columns * statement.width);
        }
        out = accumulator;
        break;
    }
    *value++ = out;
  }
}

void Interpreter::call(const Statement& statement, const Block& tile, Rows out,
                       const Rows* values) const {
  const Operation& operation = statement.operation;
  Call call = {out, {}, tile.rows, tile.columns, operation.epsilon};
  bool is_dense = operation.is_elementwise && out.stride == tile.columns * statement.width;
  for (size_t i = 0; i < operation.arguments.size(); ++i) {
    call.in[i] = values[operation.arguments[i]];
    is_dense =
        is_dense && call.in[i].stride == tile.columns * statements_[operation.arguments[i]].width;
  }
  if (is_dense) call.columns *= std::exchange(call.rows, 1);
  operation.function(call);
}

void Interpreter::load_indirect(const Statement& statement, const Launch& launch,
                                const Block& block, Rows out) {
  const bool takes_whole_rows =
      statement.indices.column_stride() == 0 && statement.source.column_stride() == statement.width;
  const int64_t run = takes_whole_rows ? block.columns : 1;
  const int64_t limit = statement.index_limit;
  for (int64_t i = 0; i < block.rows; ++i) {
    for (int64_t j = 0; j < block.columns; j += run) {
      const int64_t row = block.first_row + i;
      const int64_t column = block.first_column + j;
      const int64_t index =
          *reinterpret_cast<const int64_t*>(statement.indices.address(launch.inputs, row, column));
      std::byte* to = out.row(i) + j * statement.width;
      if (index < -limit || index >= limit) {
        launch.fault.raise(index, limit);
        std::memset(to, 0, run * statement.width);
        continue;
      }
      const int64_t offset = (index < 0 ? index + limit : index) * statement.index_stride;
      std::memcpy(to, statement.source.address(launch.inputs, row, column) + offset,
                  run * statement.width);
    }
  }
}

}  // namespace quench::cpu
