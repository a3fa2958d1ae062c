#include "runtime/graph_file.h"

#include "base/checked.h"
#include "base/dtype.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/fusion/fuse.h"

namespace quench {
namespace {

namespace fs = std::filesystem;

// The text's numbers are signed.
uint64_t number_of(std::span<const std::byte> bytes) { return hash_bytes(bytes) >> 1; }

fs::path tensor_path(const fs::path& graph, uint64_t number) {
  return tensors_folder(graph) / fmt::format("{}.bin", number);
}

std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

uint64_t write_tensor(const fs::path& graph, const Tensor& tensor) {
  const std::span bytes(tensor.data(), tensor.byte_size());
  const uint64_t number = number_of(bytes);
  const fs::path path = tensor_path(graph, number);
  std::error_code ignored;
  if (fs::file_size(path, ignored) == bytes.size()) return number;
  fs::create_directory(path.parent_path(), ignored);
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
  return number;
}

}  // namespace

void GraphWriter::write(const fs::path& path, const Graph& graph) {
  auto before = std::exchange(known_, {});
  const NumberTensor number = [&](const Tensor& tensor) {
    const std::pair key = {tensor.data(), tensor.byte_size()};
    known_.insert(before.extract(key));
    if (!known_.contains(key)) known_[key] = {tensor, write_tensor(path, tensor)};
    return known_[key].second;
  };
  write_text_file(path, print(graph, {.number = number}).text);
}

fs::path tensors_folder(const fs::path& graph) { return graph.parent_path() / "tensors"; }

bool is_graph_file(const fs::path& path) {
  return without_mark(map_file(path).text()).starts_with("graph {");
}

Graph read_graph_file(const fs::path& path) {
  const FindTensor find = [&](uint64_t number, DType dtype, const Extents& shape) {
    const fs::path place = tensor_path(path, number);
    const SharedBytes file = map_file(place);
    const int64_t bytes = checked_multiply(element_count(shape), size_of(dtype));
    if (std::ssize(file.bytes) != bytes || number_of(file.bytes) != number) {
      fail(ErrorCode::kInvalidModel, "{} is damaged, or is no {}{}", quote(place.string()),
           name_of(dtype), to_string(shape));
    }
    return Tensor(dtype, shape, file.bytes.data(), file.owner);
  };
  return with_context([&] { return quote(path.string()); },
                      [&] {
                        Graph graph = unfuse(parse(without_mark(map_file(path).text()), find));
                        verify(graph);
                        return graph;
                      });
}

}  // namespace quench
