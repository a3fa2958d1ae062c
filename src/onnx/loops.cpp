// Loop.
#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/regions.h"
#include "ir/run_time_sizes.h"
#include "onnx/scope.h"

namespace quench::onnx {
namespace {

constexpr int64_t kMostUnrolled = 1024;

Value as_condition(Value value) { return cast(reshape(value, {}), DType::kBool); }

// What one iteration gives.
struct Outcome {
  Value goes_on;
  Items carried;
  std::vector<Value> entries;
};

// What a list holds after a loop that has appended `stacks[k][i]` as the kth of iteration i.
Item appended(const Item& initial, std::vector<Value> stacks) {
  if (stacks.empty()) return initial;
  const Value by_iteration = stack(std::move(stacks), 1);
  Shape shape(by_iteration.shape().begin() + 1, by_iteration.shape().end());
  shape[0] = shape[0] * by_iteration.dim(0);
  const Value added = reshape(by_iteration, shape);
  if (initial.values.empty()) return {Item::Kind::kStack, {added}};
  const Value before =
      initial.kind == Item::Kind::kStack ? initial.values[0] : stack(initial.values, 0);
  return {Item::Kind::kStack, {concat({{before, added}}, 0)}};
}

// Leaves each tail empty.
Items take_tails(Items& carried) {
  Items tails;
  for (Item& item : carried) {
    if (item.kind != Item::Kind::kTail) continue;
    tails.push_back(item);
    item.values.clear();
  }
  return tails;
}

class LoopTranslation {
 public:
  LoopTranslation(const Scope& scope, const OnnxNode& node, const Items& inputs)
      : scope_(scope),
        b_(scope.builder()),
        body_(scope.library().graph(node.graph("body"))),
        initial_(inputs.begin() + std::min<int64_t>(2, std::ssize(inputs)), inputs.end()),
        starts_(node.has_input(1) ? as_condition(node.input(1)) : b_.scalar(DType::kBool, 1)),
        // With only a trip count it is a for loop, whatever its body says.
        heeds_body_(node.has_input(1) || !node.has_input(0)) {
    if (!node.has_input(0)) return;
    const Value trips = reshape(node.input(0), {});
    limit_ = sizes_in(map(ScalarOp::kMax, trips, filled(trips, 0)))[0];
  }

  // Sizes are taken to stay, and the loop to run to its limit, until the body shows otherwise.
  Items as_loop() {
    types_.clear();
    conditional_ = uniform_value(starts_) != 1;
    for (const Value value : flatten(initial_)) types_.push_back(value.type());
    while (true) {
      if (std::optional<Items> results = attempt()) return std::move(*results);
    }
  }

  // For bodies that do nothing to their sequences but append: what they append is stacked.
  Items as_appending_loop() {
    const Items given = initial_;
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (given[i].kind != Item::Kind::kSequence && given[i].kind != Item::Kind::kStack) continue;
      initial_[i] = {Item::Kind::kTail, {}};
      initial_[i].origin = i;
    }
    Items results = as_loop();
    for (size_t i = 0; i < given.size(); ++i) {
      if (initial_[i].kind == Item::Kind::kTail) results[i] = appended(given[i], results[i].values);
    }
    return results;
  }

  // For bodies that change the structure of what they carry. None if constants do not end the loop.
  std::optional<Items> unrolled() const {
    if (!limit_.is_constant()) return std::nullopt;
    Outcome last = {starts_, initial_, {}};
    std::vector<std::vector<Value>> stacks;
    for (int64_t i = 0; i < limit_.constant() && uniform_value(last.goes_on) != 0; ++i) {
      if (i == kMostUnrolled || !uniform_value(last.goes_on)) return std::nullopt;
      last = iterate(scope_.inner(), size_value(b_, i), last.carried);
      stacks.resize(last.entries.size());
      for (size_t k = 0; k < stacks.size(); ++k) {
        Shape shape = last.entries[k].shape();
        shape.insert(shape.begin(), 1);
        stacks[k].push_back(reshape(last.entries[k], shape));
      }
    }
    for (const std::vector<Value>& entries : stacks) last.carried.emplace_back(concat(entries, 0));
    return last.carried;
  }

 private:
  // Within an iteration, the condition always holds.
  Outcome iterate(Scope scope, Value index, Items arguments) const {
    const Value holds = scope.builder().scalar(DType::kBool, 1);
    arguments.insert(arguments.begin(), {as_declared(index, 0), as_declared(holds, 1)});
    const Items results = scope.translate(body_, arguments);
    if (results.size() < initial_.size() + 1)
      fail(ErrorCode::kInvalidModel, "its body has too few outputs");
    const auto entries = results.begin() + 1 + std::ssize(initial_);
    Outcome outcome = {heeds_body_ ? as_condition(results[0].tensor()) : holds,
                       {results.begin() + 1, entries},
                       {}};
    for (const Item& entry : std::span(entries, results.end()))
      outcome.entries.push_back(entry.tensor());
    return outcome;
  }

  // Some exporters declare the iteration and the condition as lists of one.
  Value as_declared(Value scalar, size_t input) const {
    const std::vector<ValueInfoProto>& inputs = body_.proto.inputs;
    const bool is_list = input < inputs.size() &&
                         inputs[input].shape.value_or(std::vector<DimensionProto>()).size() == 1;
    return is_list ? reshape(scalar, {1}) : scalar;
  }

  std::optional<Items> attempt() {
    Region region(b_);
    const Value index = region.parameter({DType::kI64, {}});
    if (conditional_) region.parameter(starts_.type());
    std::vector<Value> carried;
    for (const Type& type : types_) carried.push_back(region.parameter(type));
    const auto capture = [&](Value outer) { return region.capture(outer); };
    Outcome outcome = iterate(scope_.inner(region.builder(), capture, scope_.guesses()), index,
                              with_values(initial_, carried));
    const Items tails = take_tails(outcome.carried);
    if (!are_alike(outcome.carried, initial_)) {
      fail(ErrorCode::kUnsupported,
           "its body changes the rank of a value or the length of a sequence, which needs a "
           "constant number of iterations, at most {}; fix the sizes with --shape",
           kMostUnrolled);
    }
    if (learns_from(outcome)) return std::nullopt;
    if (!conditional_ && provably_at_most(kLargestRunTimeSize, limit_))
      fail(ErrorCode::kInvalidModel, "it never ends");
    return finish(region, outcome, tails);
  }

  Items finish(Region& region, const Outcome& outcome, const Items& tails) const {
    std::vector<Value> operands = flatten(initial_);
    Items outputs = outcome.carried;
    Loop op = {.limit = limit_,
               .carried = std::ssize(operands) + (conditional_ ? 1 : 0),
               .conditional = conditional_};
    outputs.insert(outputs.end(), outcome.entries.begin(), outcome.entries.end());
    outputs.insert(outputs.end(), tails.begin(), tails.end());
    std::vector<Value> values = flatten(outputs);
    if (conditional_) {
      operands.insert(operands.begin(), starts_);
      values.insert(values.begin(), outcome.goes_on);
    }
    if (values.empty()) return initial_;
    op.body = region.finish(values, operands);
    values = add_region(b_, op, operands);
    Items results = with_values(outputs, std::span(values).subspan(conditional_ ? 1 : 0));
    for (size_t i = 0; i < tails.size(); ++i, results.pop_back())
      results[results.back().origin] = results.back();
    return results;
  }

  bool learns_from(const Outcome& outcome) {
    bool learned = !conditional_ && uniform_value(outcome.goes_on) != 1;
    conditional_ |= learned;
    const std::vector<Value> before = flatten(initial_);
    const std::vector<Value> after = flatten(outcome.carried);
    for (size_t i = 0; i < types_.size(); ++i) {
      for (int axis = 0; axis < types_[i].rank(); ++axis) {
        Dim& size = types_[i].shape[axis];
        if (size != before[i].dim(axis) || size == after[i].dim(axis)) continue;
        size = Dim::symbol(b_.new_symbol());
        learned = true;
      }
    }
    return learned;
  }

  const Scope& scope_;
  Builder& b_;
  const LoadedGraph& body_;
  Items initial_;
  Value starts_;
  bool heeds_body_;
  Dim limit_ = kLargestRunTimeSize;
  bool conditional_ = false;
  // Of the carried tensors, inside the body.
  std::vector<Type> types_;
};

}  // namespace

Items translate_loop(const Scope& scope, const OnnxNode& node, const Items& inputs) {
  // A loop inside the one that appends would do so any number of times.
  if (std::ranges::count(inputs, Item::Kind::kTail, &Item::kind) > 0)
    fail(ErrorCode::kUnsupported,
         "it appends to a sequence of the loop around it; fix the sizes with --shape");
  LoopTranslation translation(scope, node, inputs);
  try {
    return translation.as_loop();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
    if (std::optional<Items> results = translation.unrolled()) return std::move(*results);
    if (std::ranges::all_of(inputs, [](const Item& item) {
          return item.kind != Item::Kind::kSequence && item.kind != Item::Kind::kStack;
        }))
      throw;
  }
  return translation.as_appending_loop();
}

}  // namespace quench::onnx
