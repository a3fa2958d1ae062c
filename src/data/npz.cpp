#include "data/npz.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/arrays.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/npy.h"
#include "data/npy_header.h"
#include "data/zip_reader.h"
#include "data/zip_writer.h"

namespace quench {
namespace data {
namespace {

// What zip programs add when they pack a folder.
bool is_bookkeeping(std::string_view entry) {
  return entry.ends_with('/') || entry.starts_with("__MACOSX/") || entry.ends_with(".DS_Store");
}

std::string array_name(const std::string& entry) {
  const size_t stem = entry.size() - std::min<size_t>(entry.size(), 4);
  // The "x" keeps the suffix from being read as the whole name of a hidden file.
  return extension_of("x" + entry.substr(stem)) == ".npy" ? entry.substr(0, stem) : entry;
}

// `add(name, tensor)` takes each array that is read whole. `divert(name, index)` may take it first.
template <class Divert, class Add>
void read_entries(ZipReader& archive, const Divert& divert, const Add& add) {
  const std::vector<std::string>& entries = archive.names();
  if (std::ranges::any_of(entries, [](const auto& name) { return name.ends_with("/data.pkl"); })) {
    fail(ErrorCode::kInvalidModel,
         "it was written by torch.save, whose pickles are never loaded; use numpy.savez");
  }
  bool has_array = false;
  // File names and texts are often kept beside the arrays that matter.
  std::optional<Error> passed_over;
  std::set<std::string> seen;
  for (size_t index = 0; index < entries.size(); ++index) {
    if (is_bookkeeping(entries[index])) continue;
    const std::string name = array_name(entries[index]);
    if (!seen.insert(name).second) {
      fail(ErrorCode::kInvalidModel, "it has two arrays named {}", quote(name));
    }
    const auto label = [&] { return "array " + quote(name); };
    if (with_context(label, [&] { return divert(name, index); })) {
      has_array = true;
      continue;
    }
    const SharedBytes bytes = with_context(label, [&] { return archive.read(index); });
    try {
      add(name, with_context(label, [&] { return parse_npy(bytes); }));
      has_array = true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnsupported) throw;
      passed_over = error;
    }
  }
  if (!has_array && passed_over) throw Error(*passed_over);
}

// numpy.savez gives this name to an array that was passed without one.
void drop_default_name(auto& arrays) {
  if (arrays.size() == 1 && arrays[0].name == "arr_0") arrays[0].name.clear();
}

}  // namespace

Record parse_npz(const SharedBytes& file) {
  ZipReader archive(file);
  Record record;
  read_entries(
      archive, [](const std::string& /*name*/, size_t /*index*/) { return false; },
      [&](const std::string& name, const Tensor& tensor) { record.push_back({name, tensor}); });
  drop_default_name(record);
  return record;
}

std::vector<ArrayStream> stream_npz(const SharedBytes& mapped) {
  ZipReader archive(mapped);
  std::vector<ArrayStream> arrays;
  const auto divert = [&](const std::string& name, size_t index) {
    const auto array = stream_npy([&] { return archive.stream(index); }, archive.size(index));
    if (array) arrays.push_back({name, array->shape, array->next});
    return array.has_value();
  };
  read_entries(archive, divert, [&](const std::string& name, const Tensor& tensor) {
    arrays.push_back(ArrayStream::of({name, tensor}));
  });
  drop_default_name(arrays);
  return arrays;
}

}  // namespace data

Tensor in_numpy_type(const Tensor& tensor) {
  const bool is_missing = tensor.dtype() == DType::kBF16 || tensor.dtype() == DType::kE4M3;
  return is_missing ? cast(tensor, DType::kF32) : tensor;
}

void write_npz(const std::filesystem::path& path, std::span<const NamedTensor> arrays) {
  data::ZipWriter archive(path);
  std::set<std::string_view> seen;
  for (const NamedTensor& array : arrays) {
    const auto add = [&] {
      if (!seen.insert(array.name).second)
        fail(ErrorCode::kInvalidArgument, "the name is repeated");
      const Tensor tensor = in_numpy_type(array.tensor);
      const std::string header = data::format_npy_header(tensor.dtype(), tensor.shape());
      archive.add(array.name + ".npy",
                  {std::as_bytes(std::span(header)), {tensor.data(), tensor.byte_size()}});
    };
    with_context([&] { return "array " + quote(array.name); }, add);
  }
  archive.commit();
}

}  // namespace quench
