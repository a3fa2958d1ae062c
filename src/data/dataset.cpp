#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "data/record_file.h"
#include "quench/data.h"

namespace quench {
namespace {

namespace fs = std::filesystem;

// One argument of Dataset::open: a file for each record.
struct Column {
  std::string argument;
  std::optional<std::string> name;
  std::vector<fs::path> files;
};

bool path_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Where NAME ends in NAME=PATH. Either part may contain "=", so a path that exists decides.
size_t find_separator(const std::string& argument) {
  if (path_exists(argument)) return std::string::npos;
  const size_t first = argument.find('=', 1);
  for (size_t at = first; at != std::string::npos; at = argument.find('=', at + 1)) {
    if (path_exists(argument.substr(at + 1))) return at;
  }
  return first;
}

Column open_column(const std::string& argument) {
  Column column = {.argument = argument};
  fs::path path = argument;
  if (const size_t separator = find_separator(argument); separator != std::string::npos) {
    column.name = argument.substr(0, separator);
    path = argument.substr(separator + 1);
  }
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    column.files = data::list_record_files(path);
  } else {
    map_file(path);  // a mistyped path should fail now, not after a model has been compiled
    column.files = {path};
  }
  return column;
}

template <class Array>
using ReadFile = std::vector<Array> (*)(const fs::path& path);

// NAME=PATH gives the name to a file's only array, or picks that array out of several.
template <class Array>
std::vector<Array> read_column(const Column& column, int64_t index, ReadFile<Array> read) {
  const fs::path& path = column.files[index];
  std::vector<Array> record = read(path);
  if (!column.name) return record;
  if (record.size() == 1) record[0].name = *column.name;
  const auto found = std::ranges::find(record, *column.name, &Array::name);
  if (found == record.end()) {
    fail(ErrorCode::kInvalidInput, "{} has no array named {}; it has {}", quote(path.string()),
         quote(*column.name), record.empty() ? "none" : join(record, ", ", [](const Array& array) {
           return quote(array.name);
         }));
  }
  return {*found};
}

[[noreturn]] void fail_repeated(const std::string& name, const Column& a, const Column& b) {
  if (name.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "{} and {} both hold an array without a name; give each as NAME=PATH", quote(a.argument),
         quote(b.argument));
  }
  fail(ErrorCode::kInvalidArgument, "{} and {} both give an array named {}", quote(a.argument),
       quote(b.argument), quote(name));
}

template <class Array>
std::vector<Array> join_columns(std::span<const Column> columns, int64_t index,
                                ReadFile<Array> read) {
  std::vector<Array> record;
  std::map<std::string, const Column*> origins;
  for (const Column& column : columns) {
    for (Array& array : read_column(column, index, read)) {
      const auto [origin, is_new] = origins.emplace(array.name, &column);
      if (!is_new) fail_repeated(array.name, *origin->second, column);
      record.push_back(std::move(array));
    }
  }
  return record;
}

}  // namespace

// Either records in memory or columns of files.
class Dataset::Source {
 public:
  explicit Source(std::vector<Record> records) : records_(std::move(records)) {}
  explicit Source(std::vector<Column> columns) : columns_(std::move(columns)) {}

  int64_t size() const {
    return columns_.empty() ? std::ssize(records_) : std::ssize(columns_[0].files);
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> all;
    for (const Column& column : columns_)
      all.insert(all.end(), column.files.begin(), column.files.end());
    return all;
  }

  Record read(int64_t index) const {
    return columns_.empty() ? records_[index]
                            : join_columns(columns_, index, data::read_record_file);
  }

  std::vector<data::ArrayStream> stream(int64_t index) const {
    if (!columns_.empty()) return join_columns(columns_, index, data::stream_record_file);
    std::vector<data::ArrayStream> arrays;
    for (const NamedTensor& array : records_[index]) arrays.push_back(data::ArrayStream::of(array));
    return arrays;
  }

 private:
  std::vector<Record> records_;
  std::vector<Column> columns_;
};

Dataset::Dataset(std::vector<Record> records)
    : source_(std::make_shared<const Source>(std::move(records))) {}

Dataset Dataset::open(std::span<const std::string> arguments) {
  std::vector<Column> columns;
  for (const std::string& argument : arguments) {
    columns.push_back(open_column(argument));
    if (columns.back().files.size() != columns[0].files.size()) {
      fail(ErrorCode::kInvalidArgument,
           "the numbers of files differ: {} in {} but {} in {}; they are read side by side",
           columns[0].files.size(), quote(arguments[0]), columns.back().files.size(),
           quote(argument));
    }
  }
  Dataset dataset;
  dataset.source_ = std::make_shared<const Source>(std::move(columns));
  return dataset;
}

int64_t Dataset::size() const { return source_ ? source_->size() : 0; }

std::vector<fs::path> Dataset::files() const {
  return source_ ? source_->files() : std::vector<fs::path>();
}

Record Dataset::read(int64_t index) const {
  if (index < 0 || index >= size()) {
    fail(ErrorCode::kInvalidArgument, "there is no record {} among {}", index, size());
  }
  return source_->read(index);
}

std::vector<data::ArrayStream> data::stream_record(const Dataset& data, int64_t index) {
  return data.source().stream(index);
}

}  // namespace quench
