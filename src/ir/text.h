// The graph's text form, which docs/graph-text.md describes. Parsing what was printed gives the
// same graph.
#pragma once

#include <functional>
#include <string>

#include "ir/graph.h"

namespace quench {

// Small tensors are written out. A larger one is written as #N, and these translate.
using NumberTensor = std::function<uint64_t(const Tensor& tensor)>;
using FindTensor = std::function<Tensor(uint64_t number, DType dtype, const Extents& shape)>;

std::string print_op(const Op& op, const NumberTensor& number);

struct PrintOptions {
  bool sources = true;
  // By default, tensors are numbered in order, and listed in GraphText::tensors.
  NumberTensor number = {};
};

struct GraphText {
  std::string text;
  // The large tensors, by number.
  std::vector<Tensor> tensors;
};

GraphText print(const Graph& graph, const PrintOptions& options = {});

// Verifies the graph as it reads it.
Graph parse(std::string_view text, const FindTensor& find);

}  // namespace quench
