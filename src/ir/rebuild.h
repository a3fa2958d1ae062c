// How a pass makes a new graph from an old one: in one forward sweep.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace quench {

// Gives the new value for an old node, whose operands are already translated; or no value, to have
// the node copied as it is. The builder's sources are the node's.
using Translate =
    std::function<Value(Builder& b, const Node& node, std::span<const Value> operands)>;

// Gives the value to put out in place of the translation of an old output.
using TranslateOutput = std::function<Value(const GraphOutput& output, Value translated)>;

Graph rebuild(const Graph& graph, const Translate& translate,
              const TranslateOutput& translate_output = {});

// For a pass that replaces weights: it frees the old ones as it goes, so that both sets are never
// held at once, and leaves `graph` without them. `translate` must read earlier constants only
// through its operands, and keep no value of one for later.
Graph rebuild_consuming(Graph& graph, const Translate& translate,
                        const TranslateOutput& translate_output = {});

}  // namespace quench
