#include "data/record_file.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/npy.h"
#include "data/npz.h"
#include "onnx/tensor_file.h"

namespace quench::data {
namespace {

namespace fs = std::filesystem;

// None for an ONNX tensor: that format has no signature, so only its extension tells.
std::optional<Record> parse_numpy_file(const SharedBytes& file, std::string_view extension) {
  if (is_npy(file.text())) return Record{{"", parse_npy(file)}};
  if (is_zip(file.text())) return parse_npz(file);
  refuse_common_mistakes(file.text());
  if (extension == ".pb") return std::nullopt;
  if (extension == ".onnx" || extension == ".qnch") {
    fail(ErrorCode::kInvalidModel, "it is a model, where data was expected");
  }
  if (kNpyMagic.starts_with(file.text())) fail(ErrorCode::kInvalidModel, "it is truncated");
  fail(ErrorCode::kInvalidModel,
       "it is {}, not an .npy, .npz or ONNX .pb file; save arrays with numpy.save or numpy.savez",
       is_text(file.text()) ? "text" : "raw bytes or of an unknown format");
}

// Empty for a file that is to be read whole.
std::vector<ArrayStream> stream_numpy_file(const SharedBytes& file) {
  if (is_zip(file.text())) return stream_npz(file);
  const auto open = [&]() -> ByteStream {
    return [file, position = std::make_shared<uint64_t>(0)](std::span<std::byte> bytes) {
      copy_and_release(file, *position, bytes);
      *position += bytes.size();
    };
  };
  const auto array = is_npy(file.text()) ? stream_npy(open, file.bytes.size()) : std::nullopt;
  return array ? std::vector{*array} : std::vector<ArrayStream>();
}

bool is_record_file(const fs::directory_entry& entry) {
  const std::string extension = extension_of(entry.path());
  std::error_code ignored;  // a broken link stays in the list, and is reported when it is read
  return (extension == ".npy" || extension == ".npz" || extension == ".pb") &&
         !entry.path().filename().string().starts_with('.') && !entry.is_directory(ignored);
}

// Removes a run of digits, or else one character, from the front of `text`. What it returns sorts
// as those do: numbers by their length without leading zeros, then by their digits.
std::tuple<unsigned char, size_t, std::string_view> take_sort_key(std::string_view& text) {
  const size_t length = std::min(text.find_first_not_of("0123456789"), text.size());
  const unsigned char first = length > 0 ? '0' : text[0];
  std::string_view digits = text.substr(0, length);
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), length));
  text.remove_prefix(std::max<size_t>(length, 1));
  return {first, digits.size(), digits};
}

}  // namespace

Record read_record_file(const fs::path& path) {
  const SharedBytes file = map_file(path);
  const std::optional<Record> record =
      with_context([&] { return "cannot read " + quote(path.string()); },
                   [&] { return parse_numpy_file(file, extension_of(path)); });
  return record ? *record : Record{onnx::read_tensor_file(path)};
}

std::vector<ArrayStream> stream_record_file(const fs::path& path) {
  const SharedBytes file = map_file(path);
  const auto label = [path] { return "cannot read " + quote(path.string()); };
  std::vector<ArrayStream> arrays = with_context(label, [&] { return stream_numpy_file(file); });
  for (ArrayStream& array : arrays) {
    array.next = [label, next = array.next](int64_t count) {
      return with_context(label, [&] { return next(count); });
    };
  }
  if (!arrays.empty()) return arrays;
  for (const NamedTensor& array : read_record_file(path)) arrays.push_back(ArrayStream::of(array));
  return arrays;
}

std::vector<fs::path> list_record_files(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (is_record_file(*entry)) names.push_back(entry->path().filename().string());
  }
  if (error) fail(ErrorCode::kIo, "cannot read {}: {}", quote(folder.string()), error.message());
  if (names.empty()) {
    fail(ErrorCode::kInvalidArgument, "the folder {} holds no .npy, .npz or .pb files",
         quote(folder.string()));
  }
  std::ranges::sort(names, naturally_before);
  std::vector<fs::path> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(folder / name);
  return files;
}

bool naturally_before(std::string_view a, std::string_view b) {
  std::string_view rest_a = a;
  std::string_view rest_b = b;
  while (!rest_a.empty() && !rest_b.empty()) {
    const auto key_a = take_sort_key(rest_a);
    const auto key_b = take_sort_key(rest_b);
    if (key_a != key_b) return key_a < key_b;
  }
  if (rest_a.empty() != rest_b.empty()) return rest_a.empty();
  return a < b;  // they differ at most in leading zeros
}

}  // namespace quench::data
