#include "cuda/generate.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "base/text.h"
#include "cuda/shortcuts.h"

namespace quench::cuda {
namespace {

using enum ScalarOp;

std::string_view computed_type(DType dtype) {
  return name_of(is_narrow_float(dtype) ? DType::kF32 : dtype);
}

std::string literal(double value, DType dtype) {
  const std::string_view type = computed_type(dtype);
  if (std::isfinite(value)) return fmt::format("{}({:.17e})", type, value);
  return fmt::format("{}(__longlong_as_double({}ULL))", type, std::bit_cast<uint64_t>(value));
}

std::string value(int instruction) { return fmt::format("v{}", instruction); }

// Instruction i gives the variable v<i>. For a narrow float, that is w<i> rounded.
class Generator {
 public:
  Generator(const StepRequest& request, bool is_flat)
      : program_(request.step->program),
        shortcuts_(find_shortcuts(*request.step)),
        addressing_(request, is_flat) {}

  std::optional<Generated> epilogue(std::optional<DType> sums_in_workspace) {
    if (sums_in_workspace) sum_ = addressing_.read_workspace(*sums_in_workspace).code;
    std::string body;
    for (size_t i = 0; i < program_.instructions.size(); ++i) body += translate(i).code;
    const std::string outputs = join(program_.stores, ", ", [&](int i) { return stored(i); });
    return addressing_.finish(fmt::format("{}    return results({});", body, outputs));
  }

  std::optional<Generated> rows() {
    std::string body = "    const auto& x = row.start;\n";
    for (size_t i = 0; i < program_.instructions.size(); ++i) {
      body += passes_for(i);
      const Reading& line = translate(i);
      if (!line.varies_along_row) body += line.code;
    }
    for (size_t output = 0; output < program_.stores.size(); ++output) {
      const int i = program_.stores[output];
      body += fmt::format("    store<{}>(row, {});\n", output,
                          at(i).per_row ? stored(i) : pass(i, stored(i)));
    }
    return addressing_.finish(std::move(body));
  }

 private:
  const Instruction& at(size_t i) const { return program_.instructions[i]; }

  const Reading& translate(size_t i) {
    const DType dtype = at(i).dtype;
    Reading line = expression(i);
    const bool is_rounded = is_narrow_float(dtype);
    line.code = fmt::format("    const {} {}{} = {};\n", computed_type(dtype),
                            is_rounded ? 'w' : 'v', i, line.code);
    if (is_rounded && std::holds_alternative<Op>(at(i).action)) {
      line.code += fmt::format("    const f32 v{0} = rounded<{1}>(w{0});\n", i, name_of(dtype));
    } else if (is_rounded) {
      line.code += fmt::format("    const f32 v{0} = w{0};\n", i);
    }
    return lines_.emplace_back(std::move(line));
  }

  Reading expression(size_t i) {
    const Instruction& instruction = at(i);
    const auto& action = instruction.action;
    if (const auto* load = std::get_if<Load>(&action))
      return addressing_.read(*load, instruction.per_row);
    if (std::holds_alternative<Accumulator>(action)) return {sum_, true};
    if (std::holds_alternative<Repeat>(action)) return {value(instruction.arguments[0])};
    const Op& op = std::get<Op>(action);
    if (is_any<Reduce, RowScale>(op)) return {reduction(i)};
    const auto varies = [&](int argument) { return lines_[argument].varies_along_row; };
    return {computation(i), std::ranges::any_of(instruction.arguments, varies)};
  }

  std::string computation(size_t i) const {
    const std::string arguments = join(at(i).arguments, ", ", value);
    if (at(i).as<LayerNorm>() != nullptr)
      return fmt::format("({0} - mean{1}) * factor{1}", arguments, i);
    if (at(i).as<Softmax>() != nullptr) return fmt::format("{} * factor{}", weight(i), i);
    return fmt::format("{}({})", function(i), arguments);
  }

  std::string function(size_t i) const {
    const Instruction& instruction = at(i);
    const std::string fast = shortcuts_[i].is_coarse ? "fast_" : "";
    if (instruction.as<Cast>() != nullptr)
      return fmt::format("convert<{}>", computed_type(instruction.dtype));
    if (const auto* gelu = instruction.as<Gelu>())
      return fast + (gelu->tanh_form ? "gelu_tanh" : "gelu");
    if (instruction.is(kDivide) && shortcuts_[instruction.arguments[1]].is_tame_divisor) {
      return fast + "divide_by_normal";
    }
    if (instruction.is(kRound) && shortcuts_[i].saturates) return "fast_round";
    if (instruction.is(kSigmoid) && shortcuts_[i].is_coarse) return "fast_sigmoid";
    return fmt::format("map_{}", info(instruction.as<Map>()->op).name);
  }

  // Storing rounds and saturates, and converts two elements at once.
  std::string stored(int i) const {
    const Instruction& instruction = at(i);
    if (is_narrow_float(instruction.dtype)) return fmt::format("w{}", i);
    const bool is_byte_of_whole =
        instruction.as<Cast>() != nullptr && is_integer(instruction.dtype) &&
        size_of(instruction.dtype) == 1 && shortcuts_[instruction.arguments[0]].is_whole;
    return value(is_byte_of_whole ? instruction.arguments[0] : i);
  }

  // A function of the point, which computes instruction `last` and then returns `result`.
  std::string pass(int last, const std::string& result) const {
    std::vector<bool> is_needed(last + 1);
    is_needed[last] = true;
    std::string lines;
    for (int i = last; i >= 0; --i) {
      if (!is_needed[i] || !lines_[i].varies_along_row) continue;
      lines.insert(0, lines_[i].code);
      for (const int argument : at(i).arguments) is_needed[argument] = true;
    }
    return fmt::format("[&](const auto& x) QUENCH_LAMBDA {{\n{}    return {}; }}", lines, result);
  }

  // A call of one of Row's reductions, over a function of instruction i's argument.
  std::string over_row(std::string_view name, size_t i, const std::string& term = "") const {
    const int argument = at(i).arguments[0];
    return fmt::format("row.{}({})", name, pass(argument, term.empty() ? value(argument) : term));
  }

  std::string reduction(size_t i) const {
    if (const auto* scale = at(i).as<RowScale>()) {
      return fmt::format(
          "row_scale({}, {}, {})",
          over_row("largest", i, fmt::format("fabsf({})", value(at(i).arguments[0]))),
          literal(scale->limit, DType::kF32), literal(RowScale::kSmallest, DType::kF32));
    }
    const ScalarOp op = at(i).as<Reduce>()->op;
    if (op == kAdd || op == kMultiply) return over_row(op == kAdd ? "sum" : "product", i);
    return over_row(op == kMax ? "largest" : "smallest", i);
  }

  // Of a softmax, before it is divided by the row's total.
  std::string weight(size_t i) const {
    return fmt::format("{}({} - top{})", shortcuts_[i].is_coarse ? "fast_exp" : "map_exp",
                       value(at(i).arguments[0]), i);
  }

  // What a norm or a softmax needs to know of the whole row.
  std::string passes_for(size_t i) const {
    if (at(i).as<Softmax>() != nullptr) {
      return fmt::format("    const auto top{0} = {1};\n    const auto factor{0} = 1 / {2};\n", i,
                         over_row("largest", i), over_row("sum", i, weight(i)));
    }
    const auto* norm = at(i).as<LayerNorm>();
    if (norm == nullptr) return "";
    const std::string square =
        fmt::format("({0} - mean{1}) * ({0} - mean{1})", value(at(i).arguments[0]), i);
    return fmt::format(
        "    const auto mean{0} = row.mean({1});\n    const auto factor{0} = rsqrt(row.mean({2}) + "
        "{3});\n",
        i, over_row("sum", i), over_row("sum", i, square), literal(norm->epsilon, at(i).dtype));
  }

  const Program& program_;
  std::vector<Shortcuts> shortcuts_;
  Addressing addressing_;
  std::string sum_ = "sum";
  // For each instruction so far, its statements.
  std::vector<Reading> lines_;
};

// One row spares the kernel a division if all arrays are dense, and gives it runs if rows are odd.
bool is_better_flat(const StepRequest& request, const Generated& by_rows) {
  const std::vector<std::optional<Slabs>>& slabs = request.step->program.slabs;
  if (std::ranges::any_of(slabs, &std::optional<Slabs>::has_value)) return false;
  const auto is_flat = [](const Array& array) {
    return array.start.empty() && (array.span == Span::kOne || array.span == Span::kPerElement);
  };
  if (std::ranges::all_of(by_rows.functor.operands, is_flat)) return true;
  const int longest = longest_run(by_rows.functor);
  return !(by_rows.is_transposed && by_rows.columns >= 8) &&
         by_rows.columns % std::min(4, longest) != 0 &&
         by_rows.rows * by_rows.columns % longest == 0;
}

}  // namespace

std::optional<Generated> generate_epilogue(const StepRequest& request) {
  return Generator(request, false).epilogue(std::nullopt);
}

std::optional<Generated> generate_elementwise(const StepRequest& request, DType sums) {
  const Program& program = request.step->program;
  const auto generate = [&](bool is_flat) {
    return Generator(request, is_flat)
        .epilogue(program.anchor ? std::optional(sums) : std::nullopt);
  };
  std::optional<Generated> by_rows = generate(false);
  if (!by_rows || !is_better_flat(request, *by_rows)) return by_rows;
  std::optional<Generated> flat = generate(true);
  return flat ? flat : by_rows;
}

std::optional<Generated> generate_rows(const StepRequest& request) {
  return Generator(request, false).rows();
}

bool needs_rows(const Program& program) {
  const auto is_row = [](const Instruction& instruction) {
    const Op* op = std::get_if<Op>(&instruction.action);
    return op != nullptr && is_row_op(*op);
  };
  const auto is_per_row = [&](int stored) { return program.instructions[stored].per_row; };
  return std::ranges::any_of(program.instructions, is_row) ||
         std::ranges::any_of(program.stores, is_per_row);
}

StepCandidate as_step(RowsCandidate candidate, const Generated& generated) {
  return as_step(std::move(candidate), [generated](const StepCall& call) {
    return RowsParameters{generated.rows, generated.columns, generated.arguments(call),
                          call.direction};
  });
}

}  // namespace quench::cuda
