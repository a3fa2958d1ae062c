// The types of a model's inputs: the file's, narrowed by what the user asks for.
#pragma once

#include "ir/graph.h"

namespace quench::onnx {

struct GraphProto;
struct LoadedGraph;

struct ShapeRequests {
  // A range of one size makes the symbol a constant.
  std::vector<SymbolRange> dims;
  std::map<std::string, Extents> shapes;
  // The mask of a ragged batch, whose sizes are those of the tokens whatever the file calls them.
  std::string mask = {};
};

struct ModelInputs {
  std::vector<Input> inputs;
  std::vector<SymbolRange> ranges;
  std::vector<std::string> frozen;
};

// Whether it may be given a past that is partly unused.
bool has_room_in_past(const GraphProto& decoder);

// Inputs that have an initializer are frozen as constants, unless a shape is requested.
ModelInputs model_inputs(const LoadedGraph& graph, const ShapeRequests& requests);

}  // namespace quench::onnx
