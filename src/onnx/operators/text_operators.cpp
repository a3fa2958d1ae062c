// Counting n-grams of integers.
#include <algorithm>

#include "base/arrays.h"
#include "base/fail.h"
#include "ir/compose.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"
#include "onnx/operators/indexing.h"

namespace quench::onnx {
namespace {

// The pool's n-grams of one length, sorted, each followed by its place in the result.
Tensor gram_table(std::span<const int64_t> pool, int64_t length, std::span<const int64_t> places) {
  std::vector<Extents> rows;
  for (const int64_t place : places) {
    Extents& row = rows.emplace_back(pool.begin(), pool.begin() + length);
    row.push_back(place);
    pool = pool.subspan(length);
  }
  std::ranges::sort(rows);
  Extents flat;
  for (const Extents& row : rows) flat.insert(flat.end(), row.begin(), row.end());
  return integer_tensor_of(DType::kI64, {std::ssize(rows), length + 1}, flat);
}

Value count_grams(Builder& b, const OnnxNode& node, Value rows) {
  const Extents pool = node.integers("pool_int64s", {});
  const Extents places = node.integers("ngram_indexes", {});
  Extents starts = node.integers("ngram_counts", {});
  starts.push_back(std::ssize(pool));
  if (places.empty() || std::ranges::min(places) < 0 || starts[0] < 0 ||
      !std::ranges::is_sorted(starts)) {
    fail(ErrorCode::kInvalidModel, "its ngram_counts or ngram_indexes do not fit its pool");
  }
  const Dim size = Dim(std::ranges::max(places)) + 1;
  Value counts = broadcast_to(b.scalar(DType::kF32, 0), {rows.dim(0), size});
  for (int64_t length = 1, first = 0; length < std::ssize(starts); ++length) {
    const int64_t items = starts[length] - starts[length - 1];
    if (items % length != 0 || first + items / length > std::ssize(places)) {
      fail(ErrorCode::kInvalidModel, "its {}-grams do not fit its pool and ngram_indexes", length);
    }
    const Tensor table = gram_table(std::span(pool).subspan(starts[length - 1]), length,
                                    std::span(places).subspan(first, items / length));
    first += items / length;
    if (length < node.integer("min_gram_length") || length > node.integer("max_gram_length"))
      continue;
    counts = counts + b.add(Host{"count_grams", {size, node.integer("max_skip_count")}},
                            {rows, b.constant(table)});
  }
  return counts;
}

// The weights are listed in the order of the pool. This puts them in that of the result.
Value placed_weights(Builder& b, const OnnxNode& node, const Dim& size) {
  const std::vector<double> weights = node.reals("weights");
  const Extents places = node.integers("ngram_indexes", {});
  const Value numbers = b.constant(integer_tensor_of(DType::kI64, {std::ssize(places)}, places));
  return scatter_at(broadcast_to(b.scalar(DType::kF32, 1), {size}), {{numbers}},
                    b.constant(tensor_of(DType::kF32, {std::ssize(weights)}, weights)),
                    ScalarOp::kCopy);
}

Value tf_idf_vectorizer(Builder& b, const OnnxNode& node) {
  if (node.has("pool_strings")) fail(ErrorCode::kUnsupported, "strings are not supported");
  const Value x = as_indices(node.input(0));
  if (x.rank() != 1) need_rank(x, 2);
  Value counts = count_grams(b, node, x.rank() == 1 ? reshape(x, {1, x.dim(0)}) : x);
  const std::string_view mode = choice(node, "mode", "", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = clamp(counts, 0, 1);
  if (mode != "TF" && !node.reals("weights").empty())
    counts = counts * placed_weights(b, node, counts.dim(1));
  return x.rank() == 1 ? flattened(counts) : counts;
}

}  // namespace

std::vector<Operator> text_operators() {
  return {
      {"TfIdfVectorizer", tf_idf_vectorizer},
  };
}

}  // namespace quench::onnx
