// A graph as a text file, with its large tensors in the folder tensors/ beside it.
#pragma once

#include <filesystem>
#include <map>

#include "ir/graph.h"

namespace quench {

// Tensors are named by their hashes, so graphs in one folder share those that are equal.
class GraphWriter {
 public:
  void write(const std::filesystem::path& path, const Graph& graph);

 private:
  // Those of the last graph, by their memory.
  std::map<std::pair<const std::byte*, size_t>, std::pair<Tensor, uint64_t>> known_;
};

std::filesystem::path tensors_folder(const std::filesystem::path& graph);

bool is_graph_file(const std::filesystem::path& path);

// Without Fused nodes. Its constants are mapped from their files.
Graph read_graph_file(const std::filesystem::path& path);

}  // namespace quench
