// Fourier transforms, windows and mel filters.
#include <array>
#include <numbers>
#include <numeric>

#include "base/fail.h"
#include "ir/compose.h"
#include "ir/run_time_sizes.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// From [A, B, samples, 1 or 2], cut or padded to `length`, to the first `bins`: [A, B, bins, 2].
Value fourier(Value x, const Dim& length, const Dim& bins, bool inverse) {
  return x.builder().add(Host{"fourier", {length, bins, inverse ? 1 : 0}}, {x});
}

// The bins that were left out are the conjugates of others, and double those in the real part.
Value real_signal_of(Value spectrum, const Dim& length) {
  Builder& b = spectrum.builder();
  const Dim bins = min(spectrum.dim(2), floor_div(length, 2) + 1);
  const Value twice = positions(b, bins, 0, 2) * 2;
  const Value has_twin =
      map(kAnd, map(kLess, filled(twice, 0), twice), map(kLess, twice, size_value(b, length)));
  const Value weighted = slice(spectrum, {2, 0, bins}) * (cast(has_twin, spectrum.dtype()) + 1);
  return columns(fourier(weighted, length, length, true), 0, 1);
}

// The products of the sizes before, at and after `axis`, and then whether each size is at it. The
// axis may be known only at run time.
Shape sizes_around(Builder& b, const Shape& sizes, Value axis) {
  const Value all = sizes_value(b, sizes);
  const Value place = b.add(Iota{std::ssize(sizes)});
  const Value is_at = map(kEqual, place, axis);
  std::vector<Value> parts;
  for (const Value counts : {map(kLess, place, axis), is_at, map(kLess, axis, place)}) {
    parts.push_back(row_reduce(kMultiply, select(counts, all, filled(all, 1))));
  }
  parts.push_back(cast(is_at, DType::kI64));
  return sizes_in(concat(parts, 0));
}

Value dft(Builder& b, const OnnxNode& node) {
  const Value x = float_input(node, 0);
  need_rank(x, std::max(x.rank(), 2));
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  const Value given = node.has_input(2)
                          ? as_indices(scalar_input(node, 2))
                          : size_value(b, node.integer("axis", node.opset() < 20 ? 1 : -2));
  const Shape around =
      sizes_around(b, shape, select(map(kLess, given, filled(given, 0)), given + x.rank(), given));
  const std::span<const Dim> is_axis = std::span(around).subspan(3);
  b.require({Check::Relation::kEqual, std::accumulate(is_axis.begin(), is_axis.end(), Dim(0)), 1,
             fmt::format("its axis must be one of the first {}", shape.size())});
  const Value rows =
      transpose(reshape(x, {around[0], around[1], around[2], x.dim(-1)}), {0, 2, 1, 3});

  const bool inverse = node.integer("inverse", 0) != 0;
  const bool onesided = node.integer("onesided", 0) != 0;
  Dim length = inverse && onesided ? 2 * (around[1] - 1) : around[1];
  if (node.has_input(1)) length = size_input(node, 1);
  const Value y =
      inverse && onesided
          ? real_signal_of(rows, length)
          : fourier(rows, length, onesided ? floor_div(length, 2) + 1 : length, inverse);
  for (size_t i = 0; i < shape.size(); ++i) {
    shape[i] = is_axis[i] == 1 ? y.dim(2) : max(is_axis[i] * y.dim(2), (1 - is_axis[i]) * shape[i]);
  }
  shape.push_back(y.dim(3));
  return cast(reshape(transpose(y, {0, 2, 1, 3}), shape), node.input(0).dtype());
}

Value stft(Builder& b, const OnnxNode& node) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Value given = float_input(node, 0);
  const Value x = given.rank() == 2 ? reshape(given, {given.dim(0), given.dim(1), 1}) : given;
  need_rank(x, 3);
  const Value window = node.has_input(2) ? float_input(node, 2) : Value();
  if (window) need_rank(window, 1);
  Dim length = window ? window.dim(0) : x.dim(1);
  if (node.has_input(3)) length = size_input(node, 3);
  Value frames = b.add(Window{1, length, size_input(node, 1)}, {x});
  if (window) {
    // As one row for each frame, rather than one for each sample.
    const Value column = reshape(with_size(window, 0, length, "the window"), {length, 1});
    const Shape shape = frames.shape();
    const Dim width = length * x.dim(2);
    frames = reshape(reshape(frames, {shape[0], shape[1], width}) *
                         reshape(broadcast_to(column, {length, x.dim(2)}), {width}),
                     shape);
  }
  const Dim bins = node.integer("onesided", 1) != 0 ? floor_div(length, 2) + 1 : length;
  return cast(fourier(frames, length, bins, false), node.input(0).dtype());
}

Value in_output_type(const OnnxNode& node, Value x) {
  return cast(x, dtype_of(node.integer("output_datatype", 1)));
}

// a - b cos(angle) + c cos(2 angle), over one turn.
Value cosine_window(Builder& b, const OnnxNode& node, const std::array<double, 3>& terms) {
  const Dim size = size_input(node, 0);

  const Dim period = node.integer("periodic", 1) != 0 ? size : size - 1;
  const Value angles = cast(b.add(Iota{size}), DType::kF64) * (2 * std::numbers::pi) /
                       size_value(b, period, DType::kF64);
  return in_output_type(
      node, map(kCos, angles) * -terms[1] + map(kCos, angles * 2) * terms[2] + terms[0]);
}

Value hann_window(Builder& b, const OnnxNode& node) {
  return cosine_window(b, node, {0.5, 0.5, 0});
}

Value blackman_window(Builder& b, const OnnxNode& node) {
  return cosine_window(b, node, {0.42, 0.5, 0.08});
}

Value hamming_window(Builder& b, const OnnxNode& node) {
  if (node.opset() < 29) return cosine_window(b, node, {25.0 / 46, 21.0 / 46, 0});
  return cosine_window(b, node, {node.real("alpha", 0.54f), node.real("beta", 0.46f), 0});
}

// Triangles whose corners are evenly spaced in mels, and rounded down to bins.
Value mel_weight_matrix(Builder& b, const OnnxNode& node) {
  const Dim bands = size_input(node, 0);
  const Dim length = size_input(node, 1);

  const auto real = [](Value x) { return cast(x, DType::kF64); };
  const auto number = [&](size_t index) { return real(scalar_input(node, index)); };
  const auto mels = [&](size_t index) { return map(kLog, number(index) / 700 + 1); };
  const Value step = (mels(4) - mels(3)) / real(size_value(b, bands + 2));
  const Value hertz = (map(kExp, real(b.add(Iota{bands + 2})) * step + mels(3)) + -1) * 700;
  const Value corners = map(kFloor, hertz * real(size_value(b, length + 1)) / number(2));
  const Value low = columns(corners, 0, bands);
  const Value centre = columns(corners, 1, bands);
  const Value high = columns(corners, 2, bands);

  const Value bin = real(positions(b, floor_div(length, 2) + 1, 0, 2));
  const Value slope =
      select(map(kLess, bin, centre), (bin - low) / (centre - low), (high - bin) / (high - centre));
  const Value inside = map(kAnd, map(kLess, low, bin), map(kLess, bin, high));
  return in_output_type(node, select(map(kEqual, bin, centre), filled(slope, 1),
                                     select(inside, slope, filled(slope, 0))));
}

}  // namespace

std::vector<Operator> signal_operators() {
  return {
      {"BlackmanWindow", blackman_window},    {"DFT", dft},
      {"HammingWindow", hamming_window},      {"HannWindow", hann_window},
      {"MelWeightMatrix", mel_weight_matrix}, {"STFT", stft},
  };
}

}  // namespace quench::onnx
