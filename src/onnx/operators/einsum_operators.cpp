// Einsum, as transposes and matrix products, from left to right.
#include <algorithm>
#include <cctype>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/text.h"
#include "ir/compose.h"
#include "onnx/operators/layers.h"

namespace quench::onnx {
namespace {

using enum ScalarOp;

// One for each axis: a letter's code, or for the axes of an ellipsis their place from its end,
// as -2, -1.
using Labels = std::vector<int>;

struct Factor {
  Value value;
  Labels labels;

  int64_t axis_of(int label) const { return std::ranges::find(labels, label) - labels.begin(); }
  const Dim& size_of(int label) const { return value.dim(axis_of(label)); }
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels joined(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// Those of `labels` that are among `others`, or that are not.
Labels among(Labels labels, const Labels& others, bool wanted = true) {
  std::erase_if(labels, [&](int label) { return has(others, label) != wanted; });
  return labels;
}

// An ellipsis stands for `hidden` axes.
Labels parse_term(std::string_view term, int64_t hidden) {
  const size_t ellipsis = term.find("...");
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      for (int64_t place = -hidden; place < 0; ++place) labels.push_back(static_cast<int>(place));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail(ErrorCode::kInvalidModel, "the term {} must consist of letters and at most one ellipsis",
           quote(term));
    }
  }
  return labels;
}

std::vector<Factor> parse_factors(std::string_view terms, std::span<const Value> operands) {
  if (const auto count = std::ranges::count(terms, ',') + 1; count != std::ssize(operands)) {
    fail(ErrorCode::kInvalidModel, "its equation has {} terms for {} inputs", count,
         operands.size());
  }
  std::vector<Factor> factors;
  for (const Value operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    factors.push_back({operand, parse_term(term, operand.rank() + 3 - std::ssize(term))});
    if (std::ssize(factors.back().labels) != operand.rank()) {
      fail(ErrorCode::kInvalidModel, "the term {} does not fit the shape {}", quote(term),
           to_string(operand.shape()));
    }
  }
  return factors;
}

// Without a term: the ellipsis, then the letters that occur once, in order.
Labels result_labels(std::optional<std::string_view> term, Labels used) {
  std::ranges::sort(used);
  const int hidden = used.empty() ? 0 : std::max(-used[0], 0);
  Labels labels = parse_term(term.value_or("..."), hidden);
  for (const int label : used) {
    if (!term && label > 0 && std::ranges::count(used, label) == 1) labels.push_back(label);
  }
  for (const int label : labels) {
    if (has(used, label) && std::ranges::count(labels, label) == 1) continue;
    fail(ErrorCode::kInvalidModel, "the result's index {} must occur once, and in an input",
         static_cast<char>(label));
  }
  return labels;
}

Value arranged(const Factor& factor, const Labels& order) {
  Extents permutation;
  for (const int label : order) permutation.push_back(factor.axis_of(label));
  return transpose(factor.value, permutation);
}

Shape sizes_of(const Factor& factor, const Labels& labels) {
  Shape sizes;
  for (const int label : labels) sizes.push_back(factor.size_of(label));
  return sizes;
}

// A label that occurs twice takes the diagonal: every (n + 1)th element of the n by n.
Factor without_repeats(Factor factor) {
  const int last = factor.value.rank() - 1;
  for (int second = 0; second <= last; ++second) {
    const int label = factor.labels[second];
    const int64_t first = factor.axis_of(label);
    if (first == second) continue;
    const Dim size = factor.size_of(label);
    const Value square = with_size(factor.value, second, size, "a diagonal");
    const Value moved = move_axis(move_axis(square, second, last), first, last);
    Shape shape(moved.shape().begin(), moved.shape().end() - 1);
    shape.back() = size * size;
    factor.labels.erase(factor.labels.begin() + second);
    factor.labels.erase(factor.labels.begin() + first);
    factor.labels.push_back(label);
    return without_repeats(
        {slice(reshape(moved, shape), {last - 1, 0, size, size + 1}), factor.labels});
  }
  return factor;
}

Factor summed_down_to(const Factor& factor, const Labels& needed) {
  const Labels kept = among(factor.labels, needed);
  if (kept == factor.labels) return factor;
  Extents axes;
  for (const int label : among(factor.labels, needed, false)) axes.push_back(factor.axis_of(label));
  return {reshape(along_axes(factor.value, axes, Reduce{kAdd}), sizes_of(factor, kept)), kept};
}

// Along the labels that it shares with `other`.
Factor broadcast_with(const Factor& factor, const Factor& other) {
  Shape shape = factor.value.shape();
  for (const int label : among(factor.labels, other.labels)) {
    Dim& size = shape[factor.axis_of(label)];
    size = factor.value.builder().broadcast_size(size, other.size_of(label));
  }
  return {broadcast_to(factor.value, shape), factor.labels};
}

// Sums over the shared labels that are not `needed` later.
Factor contract(Factor left, Factor right, const Labels& needed) {
  left = broadcast_with(summed_down_to(left, joined({needed, right.labels})), right);
  right = broadcast_with(summed_down_to(right, joined({needed, left.labels})), left);
  const Labels shared = among(left.labels, right.labels);
  const Labels batch = among(shared, needed);
  const Labels depth = among(shared, needed, false);
  const Labels rows = among(left.labels, shared, false);
  const Labels across = among(right.labels, shared, false);
  const auto as_matrices = [&](const Factor& factor, const Labels& down, const Labels& along) {
    Shape shape = sizes_of(factor, batch);
    shape.insert(shape.end(), {product(sizes_of(factor, down)), product(sizes_of(factor, along))});
    return reshape(arranged(factor, joined({batch, down, along})), shape);
  };
  const Value a = as_matrices(left, rows, depth);
  const Value b = as_matrices(right, depth, across);
  Shape shape = sizes_of(left, joined({batch, rows}));
  for (const Dim& size : sizes_of(right, across)) shape.push_back(size);

  Value result;
  if (a.dim(-2) == 1 && b.dim(-1) == 1) {
    result = row_reduce(kAdd, a * swap_last_axes(b));
  } else {
    result = depth.empty() ? a * b : product_of(a, b);
  }
  return {reshape(result, shape), joined({batch, rows, across})};
}

Value einsum(Builder& /*b*/, const OnnxNode& node) {
  if (!node.has("equation")) fail(ErrorCode::kInvalidModel, "it needs the attribute equation");
  std::string text(node.text("equation", ""));
  std::erase(text, ' ');
  const std::string_view equation = text;
  const size_t arrow = equation.find("->");
  std::vector<Factor> factors = parse_factors(equation.substr(0, arrow), node.inputs());
  Labels used;
  for (Factor& factor : factors) {
    used = joined({used, factor.labels});
    if (is_half(factor.value.dtype())) factor.value = cast(factor.value, DType::kF32);
    factor = without_repeats(factor);
  }
  const bool is_explicit = arrow != std::string_view::npos;
  const Labels wanted =
      result_labels(is_explicit ? std::optional(equation.substr(arrow + 2)) : std::nullopt, used);

  Factor result = factors[0];
  for (size_t i = 1; i < factors.size(); ++i) {
    Labels needed = wanted;
    for (const Factor& later : std::span(factors).subspan(i + 1)) {
      needed = joined({needed, later.labels});
    }
    result = contract(result, factors[i], needed);
  }
  return cast(arranged(summed_down_to(result, wanted), wanted), node.input(0).dtype());
}

}  // namespace

std::vector<Operator> einsum_operators() { return {{"Einsum", einsum}}; }

}  // namespace quench::onnx
