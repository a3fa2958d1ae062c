// Markup in which any plain string is text.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace quench::report {

class Html {
 public:
  Html() = default;
  Html(const std::string& text);                       // NOLINT(google-explicit-constructor)
  Html(const char* text) : Html(std::string(text)) {}  // NOLINT(google-explicit-constructor)
  // For markup that holds nothing of the user's.
  static Html raw(std::string markup);

  const std::string& markup() const { return markup_; }
  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

 private:
  std::string markup_;
};

inline Html operator+(Html first, const Html& second) { return first += second; }

// `start` is a tag's name with any attributes, and holds nothing of the user's.
Html element(std::string_view start, const Html& content);

// A name from a model, which may break anywhere.
Html name(const std::string& text);
// As long as `share`, from 0 to 1, with that in percent.
Html bar(double share);

struct Column {
  const char* title;
  bool is_number = false;
};
using Row = std::vector<Html>;

// The rows after the first `shown` are folded away.
Html table(std::span<const Column> columns, std::span<const Row> rows, size_t shown = SIZE_MAX);
Html folded(const Html& summary, const Html& content, bool is_open = false);

struct Section {
  const char* id;
  const char* title;
  // An empty one is left out.
  Html body;
};

std::string document(const std::string& title, const Html& subtitle,
                     std::span<const Section> sections);

}  // namespace quench::report
