#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/arrays.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "data/file_kind.h"
#include "data/npy.h"
#include "data/npz.h"
#include "quench/data.h"

namespace quench {
namespace {

// Beyond 2^53 a double no longer tells neighbouring integers apart.
bool is_class_number(double value) {
  return value >= 0 && value < 0x1p53 && value == std::floor(value);
}

std::vector<int64_t> labels_in_array(const Tensor& array) {
  if (array.rank() != 1 && (array.rank() != 2 || array.shape()[1] != 1)) {
    fail(ErrorCode::kInvalidInput, "it has shape {}, but labels are one class number per sample",
         to_string(array.shape()));
  }
  const std::vector<double> values = to_doubles(array);
  const auto wrong = std::ranges::find_if_not(values, is_class_number);
  if (wrong != values.end()) {
    fail(ErrorCode::kInvalidInput, "element {} is {}, not a class number (0, 1, 2, ...)",
         wrong - values.begin(), *wrong);
  }
  return to_integers(array);
}

std::vector<int64_t> labels_in_archive(const Record& arrays) {
  if (arrays.empty()) fail(ErrorCode::kInvalidInput, "it holds no arrays");
  if (arrays.size() != 1) {
    fail(ErrorCode::kInvalidInput, "it holds the arrays {}; save the labels in a file of their own",
         join(arrays, ", ", [](const NamedTensor& array) { return quote(array.name); }));
  }
  return labels_in_array(arrays[0].tensor);
}

std::string_view trimmed(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

// Lines end in LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

// Floats too: numpy.savetxt writes 3 as 3.000000000000000000e+00.
std::optional<double> parse_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::vector<int64_t> labels_in_text(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  std::vector<int64_t> labels;
  for (int64_t line = 1; !text.empty(); ++line) {
    const std::string_view field = trimmed(take_line(text), " \t\"");
    const std::optional<double> value = parse_number(field);
    if (value && is_class_number(*value)) {
      labels.push_back(static_cast<int64_t>(*value));
      continue;
    }
    // A damaged first number must not pass for a header: every later label would shift.
    const bool is_header = line == 1 && !value && field.find_first_of("0123456789+-.") != 0;
    if (is_header) continue;
    const bool has_columns = field.find_first_of(",;\t") != std::string_view::npos;
    fail(ErrorCode::kInvalidInput, "line {} is {}, {}", line, quote(field.substr(0, 40)),
         has_columns ? "but labels take one column" : "not a class number (0, 1, 2, ...)");
  }
  return labels;
}

std::vector<int64_t> parse_labels(const SharedBytes& file) {
  if (data::is_npy(file.text())) return labels_in_array(data::parse_npy(file));
  if (data::is_zip(file.text())) return labels_in_archive(data::parse_npz(file));
  data::refuse_common_mistakes(file.text());
  if (!data::is_text(file.text())) {
    fail(ErrorCode::kInvalidModel, "it is neither text nor an .npy or .npz file");
  }
  return labels_in_text(file.text());
}

}  // namespace

std::vector<int64_t> read_labels(const std::filesystem::path& path) {
  const SharedBytes file = map_file(path);
  const auto parse = [&] {
    std::vector<int64_t> labels = parse_labels(file);
    if (labels.empty()) fail(ErrorCode::kInvalidInput, "it holds no class numbers (0, 1, 2, ...)");
    return labels;
  };
  return with_context([&] { return "cannot read labels from " + quote(path.string()); }, parse);
}

}  // namespace quench
