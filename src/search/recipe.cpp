#include "search/recipe.h"

#include <charconv>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "ir/scanner.h"
#include "search/mixture.h"

namespace quench {
namespace {

constexpr std::string_view kSpace = " \t";
constexpr std::string_view kSamplesWord = "calibration-samples";

std::string_view take_word(std::string_view& line) {
  const std::string_view word = line.substr(0, line.find_first_of(kSpace));
  line.remove_prefix(std::min(line.find_first_not_of(kSpace, word.size()), line.size()));
  return word;
}

// What follows the first word, up to a comment.
std::string argument_in(std::string_view rest) {
  if (rest.empty() || rest[0] == '#') fail(ErrorCode::kInvalidModel, "it has only one word");
  if (rest[0] == '"') {
    Scanner scanner(rest);
    std::string name = scanner.quoted();
    if (!scanner.at_end() && !scanner.accept('#')) scanner.fail_expecting("the end or a comment");
    return name;
  }
  const std::string_view word = take_word(rest);
  if (!rest.empty() && rest[0] != '#')
    fail(ErrorCode::kInvalidModel, "it has more than two words; quote a name that has spaces");
  return std::string(word);
}

int64_t count_in(const std::string& text) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 1)
    fail(ErrorCode::kInvalidModel, "{} is no number of samples", quote(text));
  return count;
}

void read_line(std::string_view line, int64_t number, Recipe& recipe) {
  line.remove_prefix(std::min(line.find_first_not_of(kSpace), line.size()));
  if (line.empty() || line[0] == '#') return;
  const std::string_view word = take_word(line);
  const Scheme* scheme = std::ranges::find(kSchemes, word, &Scheme::name);
  if (word == kSamplesWord) {
    recipe.calibration_samples = count_in(argument_in(line));
  } else if (word == "float" || scheme != std::end(kSchemes)) {
    recipe.lines.push_back({word == "float" ? nullptr : scheme, argument_in(line), number});
  } else {
    fail(ErrorCode::kInvalidModel, "there is no scheme {}; there are float, {}",
         quote(word.substr(0, 40)),
         join(kSchemes, ", ", [](const Scheme& known) { return std::string(known.name); }));
  }
}

std::string comment_on(const LayerInfo& layer) {
  std::vector<std::string> parts;
  if (!layer.module.empty()) parts.push_back(printable(layer.module));
  if (layer.alone_snr_db) parts.push_back(fmt::format("alone {:.1f} dB", *layer.alone_snr_db));
  if (layer.saved_microseconds)
    parts.push_back(fmt::format("8 bits save {:.0f} us", *layer.saved_microseconds));
  if (!layer.reason.empty()) parts.push_back(layer.reason);
  return parts.empty() ? "" : "  # " + join(parts, "; ", std::identity());
}

}  // namespace

Recipe parse_recipe(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos)
    fail(ErrorCode::kInvalidModel, "it is not text in UTF-8");
  Recipe recipe;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    with_context([&] { return fmt::format("line {}", number); },
                 [&] { read_line(line, number, recipe); });
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  }
  return recipe;
}

std::vector<const Scheme*> schemes_for(const Recipe& recipe, std::span<const Layer> layers) {
  std::map<std::string, std::vector<size_t>> by_name;
  for (size_t i = 0; i < layers.size(); ++i) by_name[name_of(layers[i])].push_back(i);
  std::vector<const Scheme*> schemes(layers.size());
  for (const Recipe::Line& line : recipe.lines) {
    std::vector<size_t> matched = by_name[line.pattern];
    for (size_t i = 0; by_name[line.pattern].empty() && i < layers.size(); ++i) {
      if (layers[i].matches(line.pattern)) matched.push_back(i);
    }
    if (matched.empty()) {
      fail(ErrorCode::kInvalidModel,
           "line {}: {} matches no product or table\n`quench inspect` lists their names",
           line.number, quote(line.pattern));
    }
    for (const size_t index : matched) schemes[index] = line.scheme;
  }
  return schemes;
}

std::string print_recipe(const CompileReport& report) {
  std::string text =
      "# A recipe for `quench compile --recipe`. Each line has a scheme, or float, and then the "
      "name\n"
      "# of a node or a module, or a shell pattern. The last line that matches a layer counts.\n";
  if (const std::optional<SearchReport>& search = report.search) {
    text += fmt::format("# It was chosen for {}, and ran {:.2f}x as fast as float.\n",
                        search->budget_text(), search->speedup);
    if (search->calibration_samples > 0)
      text += fmt::format("\n{} {}\n", kSamplesWord, search->calibration_samples);
  }
  text += "\n";
  std::set<std::string> named;
  for (const LayerInfo& layer : report.layers) {
    if (!layer.is_eligible || !named.insert(layer.name).second) continue;
    text += fmt::format("{:<12} {}{}\n", layer.scheme, quote(layer.name), comment_on(layer));
  }
  return text;
}

}  // namespace quench
