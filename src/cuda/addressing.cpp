#include "cuda/addressing.h"

#include <algorithm>

#include "base/fail.h"
#include "cuda/source.h"
#include "cuda/steps.h"

namespace quench::cuda {
namespace {

// The place of `item`, which is appended unless it is there.
template <class Item>
size_t number_of(std::vector<Item>& items, const Item& item) {
  const size_t index = std::ranges::find(items, item) - items.begin();
  if (index == items.size()) items.push_back(item);
  return index;
}

std::string read_by_functor(DType dtype, size_t operand, const std::string& index) {
  return fmt::format("read<{}>(arguments.operands[{}], {})", stored_type(dtype), operand, index);
}

}  // namespace

FunctorArguments Generated::arguments(const StepCall& call) const {
  FunctorArguments arguments = {.fault = call.fault};
  for (size_t i = 0; i < places.size(); ++i) {
    const auto [input, bytes] = places[i];
    arguments.operands[i] =
        (input == Place::kWorkspace ? call.workspace : call.inputs[input]) + bytes;
  }
  std::ranges::copy(call.outputs, arguments.outputs);
  std::ranges::copy(sizes, arguments.sizes);
  return arguments;
}

Addressing::Addressing(const StepRequest& request, bool is_flat)
    : request_(request), space_(request.step->program.space) {
  const Space shown = is_flat ? Space{1, space_.rows * space_.columns} : space_;
  generated_.rows = shown.rows.evaluate(request.sizes);
  generated_.columns = shown.columns.evaluate(request.sizes);
  // A flat kernel does not divide by its length, and so can serve steps of any.
  generated_.has_fixed_columns = shown.columns.is_constant() && !is_flat;
  generated_.is_flat = is_flat;
}

Reading Addressing::read(const Load& load, bool per_row) {
  const Operand& operand = load.operand;
  const std::optional<Indirection>& gather = load.indirection;
  const Walk walk = walk_of(operand.access, per_row);
  const Walk indices = gather ? walk_of(gather->indices.access, per_row) : Walk();
  const bool is_dense =
      walk.across.size() == 1 && walk.across[0].stride.evaluate(request_.sizes) == 1;
  const bool varies = !stays(walk.across);
  if (!stays(indices.across) || (varies && !is_dense)) {
    generated_.is_transposed |= !gather && !walk.down.empty() && walk.down.back().stride == 1;
    std::string index = index_at_point(walk);
    if (gather) index += gathered(*gather, index_at_point(indices));
    const size_t number = add_operand({operand.dtype, Span::kPointer, 1}, operand);
    return {read_by_functor(operand.dtype, number, index), true};
  }
  Array array = array_of(operand.dtype, walk.down, !varies, alignment_of(operand.access.offset));
  if (gather) {
    array.start =
        index_along(walk.down, "row") + gathered(*gather, index_along(indices.down, "row"));
    for (const Axis& axis : walk.down)
      array.alignment = std::min(array.alignment, alignment_of(axis.stride));
    array.alignment = std::min(array.alignment, alignment_of(gather->stride));
  } else if (stays(walk.down) && (!varies || array.alignment == kLongestRun)) {
    array = {operand.dtype, varies ? Span::kPerColumn : Span::kOne, array.alignment};
  }
  array.is_constant = !gather && request_.step->constants[operand.input].has_value();
  return {fmt::format("get<{}>(x)", add_operand(array, operand)), varies};
}

Reading Addressing::read_workspace(DType dtype) {
  const size_t number = add_operand({dtype}, Generated::Place{Generated::Place::kWorkspace});
  return {fmt::format("get<{}>(x)", number), true};
}

std::optional<Generated> Addressing::finish(std::string body) {
  for (size_t i = 0; i < request_.step->program.stores.size(); ++i) add_output(i);
  Functor& functor = generated_.functor;
  if (functor.operands.size() > kMaxOperands || functor.outputs.size() > kMaxOutputs ||
      symbolic_.size() > kMaxSizes) {
    return std::nullopt;
  }
  functor.body = std::move(body);
  generated_.sizes = evaluate(symbolic_, request_.sizes);
  return std::move(generated_);
}

Addressing::Walk Addressing::walk_of(const Access& access, bool per_row) const {
  Walk walk;
  const auto append = [](Axes& axes, const Axis& next) {
    if (next.size == 1) return;
    if (!axes.empty() && axes.back().stride == next.stride * next.size) {
      axes.back() = {axes.back().size * next.size, next.stride};
    } else {
      axes.push_back(next);
    }
  };
  for (size_t axis = 0; axis < access.shape.size(); ++axis) {
    const bool is_across = generated_.is_flat || axis + 1 == access.shape.size();
    append(is_across ? walk.across : walk.down, {access.shape[axis], access.strides[axis]});
  }
  if (per_row) append(walk.across, {space_.columns, 0});
  return walk;
}

bool Addressing::stays(const Axes& axes) const {
  return std::ranges::all_of(
      axes, [&](const Axis& axis) { return axis.stride.evaluate(request_.sizes) == 0; });
}

// Less than the longest run counts only if it holds at all sizes, so that few sources arise.
int Addressing::alignment_of(const Dim& count) const {
  if (count.evaluate(request_.sizes) % kLongestRun == 0) return kLongestRun;
  int alignment = kLongestRun;
  while (!exact_div(count, alignment)) alignment /= 2;
  return alignment;
}

std::string Addressing::number(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.constant());
  return fmt::format("arguments.sizes[{}]", number_of(symbolic_, dim));
}

std::string Addressing::index_along(const Axes& axes, std::string_view counter) {
  std::string index;
  Dim inner = 1;
  for (size_t i = axes.size(); i-- > 0; inner = inner * axes[i].size) {
    if (axes[i].stride == 0) continue;
    const std::string divisor = number(inner);
    const std::string size = i > 0 ? ", " + number(axes[i].size) : "";
    index += fmt::format("{}position({}, {}{}) * {}", index.empty() ? "" : " + ", counter, divisor,
                         size, number(axes[i].stride));
  }
  return index.empty() ? "0" : index;
}

std::string Addressing::index_at_point(const Walk& walk) {
  const std::string row = index_along(walk.down, "x.row");
  return row + " + " + index_along(walk.across, "x.column");
}

// What the gathered axis adds to an index, where the Gather's own index is at `index`.
std::string Addressing::gathered(const Indirection& indirection, const std::string& index) {
  if (indirection.size.evaluate(request_.sizes) == 0 && generated_.columns > 0) {
    fail(ErrorCode::kInvalidInput, "every index is out of range for an axis of size 0");
  }
  const size_t indices = add_operand({DType::kI64, Span::kPointer, 1}, indirection.indices);
  const std::string size = number(indirection.size);
  return fmt::format(" + checked_index(arguments, {}, {}) * {}",
                     read_by_functor(DType::kI64, indices, index), size,
                     number(indirection.stride));
}

Array Addressing::array_of(DType dtype, const Axes& down, bool per_row, int alignment) {
  Array array = {dtype, per_row ? Span::kPerRow : Span::kPerElement, per_row ? 1 : alignment};
  const Dim dense_stride = per_row ? 1 : space_.columns;
  if (down.empty() || (down.size() == 1 && down[0].stride == dense_stride)) return array;
  array.start = index_along(down, "row");
  for (const Axis& axis : down) {
    array.alignment = std::min(array.alignment, alignment_of(axis.stride));
  }
  return array;
}

size_t Addressing::add_operand(const Array& array, const Operand& operand) {
  const int64_t offset = bound_access(operand, request_.sizes).offset;
  return add_operand(array, Generated::Place{operand.input, offset * bytes_of(operand.dtype)});
}

size_t Addressing::add_operand(const Array& array, const Generated::Place& place) {
  std::vector<Array>& operands = generated_.functor.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == array && generated_.places[i] == place) return i;
  }
  operands.push_back(array);
  generated_.places.push_back(place);
  return operands.size() - 1;
}

void Addressing::add_output(size_t output) {
  const Program& program = request_.step->program;
  const Instruction& stored = program.instructions[program.stores[output]];
  const Dim width = stored.per_row ? 1 : space_.columns;
  Axes down;
  if (const std::optional<Slabs>& slabs = program.slabs[output]) {
    down.push_back({floor_div(space_.rows, slabs->rows), slabs->stride});
    if (slabs->rows != 1) down.push_back({slabs->rows, width});
  }
  const int alignment = alignment_of(program.offsets[output]);
  generated_.functor.outputs.push_back(array_of(stored.dtype, down, stored.per_row, alignment));
}

}  // namespace quench::cuda
