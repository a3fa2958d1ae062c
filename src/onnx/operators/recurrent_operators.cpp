// RNN, GRU and LSTM. The inputs of all steps are multiplied at once, ahead of the loop.
#include <algorithm>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/match.h"
#include "ir/regions.h"
#include "onnx/operators/activation.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// One direction's parameters. Each has its gates side by side, along the last axis.
struct Direction {
  Dim hidden;
  // [hidden, gates * hidden]
  Value recurrence;
  // The recurrent bias, if it cannot be added ahead of the loop.
  Value inner_bias;
  Value peepholes;
  std::vector<Activation> activations;
  std::optional<double> clip;

  Value gate(Value all, int index) const { return columns(all, index * hidden, hidden); }
  Value activate(int which, Value x) const {
    return activations[which](clip ? clamp(x, -*clip, *clip) : x);
  }
};

// From the states and a step's multiplied input to the next states; the hidden state is the first.
using Step = std::vector<Value> (*)(const OnnxNode& node, const Direction& d, const Iteration& now);

struct Cell {
  Step step;
  int gates;
  int states;
  std::vector<std::string_view> activations;
  bool has_inner_bias = false;
};

std::vector<Value> rnn_step(const OnnxNode& /*node*/, const Direction& d, const Iteration& now) {
  return {d.activate(0, matmul(now.carried[0], now.capture(d.recurrence)) + now.entries[0])};
}

// The gates are update, reset and candidate.
std::vector<Value> gru_step(const OnnxNode& /*node*/, const Direction& d, const Iteration& now) {
  const Value h = now.carried[0];
  const Value x = now.entries[0];
  Value update;
  Value candidate;
  if (d.inner_bias) {
    const Value sums = matmul(h, now.capture(d.recurrence)) + now.capture(d.inner_bias);
    update = d.activate(0, d.gate(sums, 0) + d.gate(x, 0));
    candidate = d.activate(0, d.gate(sums, 1) + d.gate(x, 1)) * d.gate(sums, 2);
  } else {
    // The reset comes before the candidate's product, so there must be two.
    const Value sums = matmul(h, now.capture(columns(d.recurrence, 0, 2 * d.hidden)));
    const Value gates = d.activate(0, sums + columns(x, 0, 2 * d.hidden));
    update = d.gate(gates, 0);
    candidate = matmul(d.gate(gates, 1) * h, now.capture(d.gate(d.recurrence, 2)));
  }
  candidate = d.activate(1, candidate + d.gate(x, 2));
  return {(h - candidate) * update + candidate};
}

// The gates are input, output, forget and candidate.
std::vector<Value> lstm_step(const OnnxNode& node, const Direction& d, const Iteration& now) {
  const Value sums = matmul(now.carried[0], now.capture(d.recurrence)) + now.entries[0];
  const auto gate = [&](int index, Value cell) {
    const Value x = d.gate(sums, index);
    return d.activate(0, d.peepholes ? x + cell * now.capture(d.gate(d.peepholes, index)) : x);
  };
  const Value before = now.carried[1];
  // Made first where it can be, since fusion then finds one step for all that follows.
  const Value early_output = d.peepholes ? Value() : gate(1, before);
  const Value input = gate(0, before);
  const bool is_coupled = node.integer("input_forget", 0) != 0;
  const Value forget = is_coupled ? filled(input, 1) - input : gate(2, before);
  const Value cell = forget * before + input * d.activate(1, d.gate(sums, 3));
  return {(early_output ? early_output : gate(1, cell)) * d.activations[2](cell), cell};
}

class Recurrence {
 public:
  Recurrence(Builder& b, const OnnxNode& node, Cell cell)
      : b_(b),
        node_(node),
        cell_(std::move(cell)),
        way_(choice_of(node, "direction", {"forward", "reverse", "bidirectional"})),
        directions_(way_ == 2 ? 2 : 1),
        names_(node.has("activations") ? node.texts("activations") : cell_.activations),
        parameters_{node.reals("activation_alpha"), node.reals("activation_beta")} {
    need_rank(node.input(0), 3);
    need_rank(node.input(2), 3);
    x_ = in_layout(float_input(node, 0));
    hidden_ =
        node.has("hidden_size") ? positive_attribute(node, "hidden_size") : node.input(2).dim(2);
    const size_t each = cell_.activations.size();
    if (node.has("activations") && names_.size() != each * directions_ &&
        names_.size() != each * 2) {
      fail(ErrorCode::kInvalidModel, "it needs {} activations, but has {}", each * directions_,
           names_.size());
    }
  }

  Results results() {
    std::vector<std::vector<Value>> by_output(cell_.states + 1);
    for (int index = 0; index < directions_; ++index) {
      const std::vector<Value> found = run(index, way_ == 1 || index == 1);
      by_output[0].push_back(found.back());
      for (int i = 0; i < cell_.states; ++i) by_output[i + 1].push_back(found[i]);
    }
    // Directions lie side by side in memory, as the next layer reads them.
    std::vector<Value> outputs = {in_layout(stacked(by_output[0], 2))};
    if (node_.integer("layout", 0) == 0) outputs[0] = transpose(outputs[0], {0, 2, 1, 3});
    for (int i = 1; i <= cell_.states; ++i) outputs.push_back(in_layout(stacked(by_output[i], 0)));
    for (Value& output : outputs) output = cast(output, node_.input(0).dtype());
    return outputs;
  }

 private:
  // Layout 1 has the batch first, where this class has it second.
  Value in_layout(Value x) const {
    return node_.integer("layout", 0) != 0 && x.rank() > 1 ? move_axis(x, 0, 1) : x;
  }

  // One direction's part of an input, which has `shape`; zeros if the input is left out.
  Value part(size_t input, int direction, Shape shape, std::string_view what) const {
    if (!node_.has_input(input)) return zeros(b_, x_.dtype(), shape);
    const Value all = cast(float_input(node_, input), x_.dtype());
    shape.insert(shape.begin(), directions_);
    return entry(shaped_as(input == 5 || input == 6 ? in_layout(all) : all, shape, what), 0,
                 direction);
  }

  // [batch, 1], unless all sequences are known to be whole.
  Value lengths() const {
    if (!node_.has_input(4)) return {};
    const Value given = shaped_as(as_indices(node_.input(4)), {x_.dim(1)}, "sequence_lens");
    const std::optional<std::vector<Dim>> known = dims_in(beneath_views(given));
    if (known && std::ranges::count(*known, x_.dim(0)) == std::ssize(*known)) return {};
    return reshape(within(given, 0, x_.dim(0)), {x_.dim(1), 1});
  }

  Direction direction(int index) {
    const Value recurrence = part(2, index, {cell_.gates * hidden_, hidden_}, "R");
    Direction d = {hidden_, swap_last_axes(recurrence), {}, {}, {}, {}};
    if (node_.has_input(7)) d.peepholes = part(7, index, {3 * hidden_}, "P");
    if (node_.has("clip")) d.clip = node_.real("clip");
    if (d.clip && !(*d.clip > 0)) fail(ErrorCode::kInvalidModel, "its clip must be positive");
    for (size_t i = 0; i < cell_.activations.size(); ++i) {
      const size_t place = (index * cell_.activations.size() + i) % names_.size();
      d.activations.push_back(activation_named(names_[place], parameters_));
    }
    return d;
  }

  // [steps, batch, gates * hidden]
  Value multiplied_input(int index, Direction& d) const {
    const Dim width = cell_.gates * hidden_;
    const Value biases = part(3, index, {2 * width}, "B");
    Value bias = columns(biases, 0, width);
    if (cell_.has_inner_bias) {
      d.inner_bias = columns(biases, width, width);
    } else {
      bias = bias + columns(biases, width, width);
    }
    const Value weights = shaped_as(float_input(node_, 1), {directions_, width, x_.dim(2)}, "W");
    return product_of(x_, swap_last_axes(entry(weights, 0, index))) + bias;
  }

  // The last states, and then the hidden state of each step.
  std::vector<Value> run(int index, bool backwards) {
    const Dim steps = x_.dim(0);
    const auto in_order = [&](Value x) {
      return backwards ? slice(x, {0, steps - 1, steps, -1}) : x;
    };
    Direction d = direction(index);
    std::vector<Value> scanned = {in_order(multiplied_input(index, d))};
    const Value ends = lengths();
    if (ends) scanned.push_back(in_order(map(kLess, positions(b_, steps, 0, 3), ends)));
    std::vector<Value> first;
    for (int i = 0; i < cell_.states; ++i) {
      first.push_back(part(5 + i, index, {x_.dim(1), hidden_}, "the initial state"));
    }
    std::vector<Value> found = scan(b_, steps, first, scanned, [&](const Iteration& now) {
      std::vector<Value> next = cell_.step(node_, d, now);
      next.push_back(next[0]);
      // Beyond its end a sequence keeps its states, and gives zeros.
      for (int i = 0; ends && i <= cell_.states; ++i) {
        next[i] =
            select(now.entries[1], next[i], i < cell_.states ? now.carried[i] : filled(next[i], 0));
      }
      return next;
    });
    // As in ONNX Runtime, an empty sequence ends in zeros.
    for (int i = 0; ends && i < cell_.states; ++i) {
      found[i] = select(map(kEqual, ends, filled(ends, 0)), filled(found[i], 0), found[i]);
    }
    found.back() = in_order(found.back());
    return found;
  }

  Builder& b_;
  const OnnxNode& node_;
  Cell cell_;
  size_t way_;
  int directions_;
  std::vector<std::string_view> names_;
  ActivationParameters parameters_;
  // [steps, batch, features]
  Value x_;
  Dim hidden_;
};

Results rnn(Builder& b, const OnnxNode& node) {
  return Recurrence(b, node, {rnn_step, 1, 1, {"Tanh"}}).results();
}

Results gru(Builder& b, const OnnxNode& node) {
  const bool resets_sums = node.integer("linear_before_reset", 0) != 0;
  return Recurrence(b, node, {gru_step, 3, 1, {"Sigmoid", "Tanh"}, resets_sums}).results();
}

Results lstm(Builder& b, const OnnxNode& node) {
  return Recurrence(b, node, {lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}).results();
}

}  // namespace

std::vector<Operator> recurrent_operators() { return {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}}; }

}  // namespace quench::onnx
