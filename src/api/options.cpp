// Options from their spelling on the command line.
#include <charconv>

#include "api/model_state.h"
#include "base/fail.h"
#include "base/text.h"
#include "quench/compile.h"

namespace quench {
namespace {

constexpr int64_t kMostThreads = 1024;

std::optional<int64_t> size_in(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 0) return std::nullopt;
  return size;
}

double real_in(std::string_view name, std::string_view text) {
  double real = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), real);
  if (error != std::errc() || end != text.data() + text.size())
    fail(ErrorCode::kInvalidArgument, "--{} is {}, but must be a number", name, quote(text));
  return real;
}

// The name may itself hold an equals sign.
std::pair<std::string, std::string_view> split_assignment(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos) return {};
  return {std::string(text.substr(0, equals)), text.substr(equals + 1)};
}

void add_dim(const std::string& text, CompileOptions& options) {
  const auto [name, range] = split_assignment(text);
  const size_t dots = range.find("..");
  const std::optional<int64_t> low = size_in(range.substr(0, dots));
  const std::optional<int64_t> high =
      dots == std::string_view::npos ? low : size_in(range.substr(dots + 2));
  if (name.empty() || !low || !high)
    fail(ErrorCode::kInvalidArgument, "--dim {} should look like batch=1 or tokens=1..512", text);
  if (!options.dims.emplace(name, DimRange{*low, *high}).second)
    fail(ErrorCode::kInvalidArgument, "--dim gives {} twice", name);
}

void add_shape(const std::string& text, CompileOptions& options) {
  const auto [name, sizes] = split_assignment(text);
  Extents shape;
  for (size_t start = 0; start <= sizes.size();) {
    const size_t end = std::min(sizes.find('x', start), sizes.size());
    const std::optional<int64_t> size = size_in(sizes.substr(start, end - start));
    if (name.empty() || !size)
      fail(ErrorCode::kInvalidArgument, "--shape {} should look like image=1x3x224x224", text);
    shape.push_back(*size);
    start = end + 1;
  }
  if (!options.shapes.emplace(name, shape).second)
    fail(ErrorCode::kInvalidArgument, "--shape gives {} twice", name);
}

}  // namespace

void check_threads(int threads) {
  if (threads < 0 || threads > kMostThreads)
    fail(ErrorCode::kInvalidArgument, "there cannot be {} threads", threads);
}

void CompileOptions::set(std::string_view name, const std::string& value) {
  const std::map<std::string_view, std::string*> words = {
      {"quant", &quant},   {"mask", &mask},           {"ranges", &ranges},
      {"effort", &effort}, {"precision", &precision}, {"target", &target},
      {"device", &device}, {"tune", &tune},           {"ragged", &ragged}};
  const std::map<std::string_view, std::filesystem::path*> paths = {{"save-stats", &save_stats},
                                                                    {"recipe", &recipe},
                                                                    {"save-recipe", &save_recipe},
                                                                    {"dump", &dump},
                                                                    {"log", &log},
                                                                    {"report", &report}};
  const std::map<std::string_view, std::optional<double>*> numbers = {
      {"min-snr", &budget.min_snr},
      {"min-agreement", &budget.min_agreement},
      {"max-drop", &budget.max_drop},
      {"time-limit", &time_limit}};
  if (const auto word = words.find(name); word != words.end()) {
    *word->second = value;
  } else if (const auto path = paths.find(name); path != paths.end()) {
    *path->second = value;
  } else if (const auto number = numbers.find(name); number != numbers.end()) {
    *number->second = real_in(name, value);
  } else if (name == "labels") {
    budget.labels = read_labels(value);
  } else if (name == "group") {
    group = size_in(value).value_or(-1);
  } else if (name == "dim") {
    add_dim(value, *this);
  } else if (name == "shape") {
    add_shape(value, *this);
  } else if (name == "keep-float") {
    keep_float.push_back(value);
  } else if (name == "stats") {
    stats.emplace_back(value);
  } else if (name == "threads") {
    const int64_t count = size_in(value).value_or(-1);
    if (count < 0 || count > kMostThreads)
      fail(ErrorCode::kInvalidArgument, "there cannot be {} threads", quote(value));
    threads = static_cast<int>(count);
  } else {
    fail(ErrorCode::kInvalidArgument, "there is no option {}", quote(name));
  }
}

}  // namespace quench
