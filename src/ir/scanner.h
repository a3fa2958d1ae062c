// The tokens of the graph's text form.
#pragma once

#include <string>
#include <string_view>

#include "base/dim.h"

namespace quench {

// Each call first skips white space. Those that do not say "accept" fail if the text differs.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  bool at_end();
  // Punctuation.
  bool accept(char expected);
  void expect(char expected);
  bool accept_word(std::string_view expected);
  // Consumes `name=`.
  bool accept_field(std::string_view name);

  std::string_view word();
  std::string quoted();
  int64_t integer();
  double real();
  Dim dim(int depth = 0);

  [[noreturn]] void fail_expecting(std::string_view what) const;
  int64_t line() const;

 private:
  void skip_space();
  std::string_view peek_word();
  Dim factor(int depth);
  template <class Number>
  Number number();

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace quench
