#include "ir/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/fail.h"
#include "base/text.h"

namespace quench {

void Scanner::skip_space() {
  position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
}

bool Scanner::at_end() {
  skip_space();
  return position_ == text_.size();
}

bool Scanner::accept(char expected) {
  if (at_end() || text_[position_] != expected) return false;
  ++position_;
  return true;
}

void Scanner::expect(char expected) {
  if (!accept(expected)) fail_expecting(quote({&expected, 1}));
}

std::string_view Scanner::peek_word() {
  skip_space();
  const std::string_view rest = text_.substr(position_);
  const auto* end = std::find_if(rest.begin(), rest.end(), [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_';
  });
  return rest.substr(0, end - rest.begin());
}

bool Scanner::accept_word(std::string_view expected) {
  if (peek_word() != expected) return false;
  position_ += expected.size();
  return true;
}

bool Scanner::accept_field(std::string_view name) {
  const size_t start = position_;
  if (accept_word(name) && accept('=')) return true;
  position_ = start;
  return false;
}

std::string_view Scanner::word() {
  const std::string_view found = peek_word();
  if (found.empty()) fail_expecting("a word");
  position_ += found.size();
  return found;
}

std::string Scanner::quoted() {
  expect('"');
  std::string result;
  while (position_ < text_.size() && text_[position_] != '"') {
    const std::string_view rest = text_.substr(position_);
    unsigned byte = static_cast<unsigned char>(rest[0]);
    size_t length = 1;
    if (rest.starts_with("\\x") && rest.size() >= 4) {
      length = 4;
      if (std::from_chars(rest.data() + 2, rest.data() + 4, byte, 16).ptr != rest.data() + 4) {
        fail_expecting("two hexadecimal digits");
      }
    } else if (rest[0] == '\\' && rest.size() >= 2) {
      length = 2;
      byte = static_cast<unsigned char>(rest[1]);
    }
    result += static_cast<char>(byte);
    position_ += length;
  }
  expect('"');
  return result;
}

template <class Number>
Number Scanner::number() {
  skip_space();
  Number value = 0;
  const auto [end, error] =
      std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
  if (error != std::errc()) fail_expecting("a number");
  position_ = end - text_.data();
  return value;
}

int64_t Scanner::integer() { return number<int64_t>(); }
double Scanner::real() { return number<double>(); }

Dim Scanner::factor(int depth) {
  constexpr int kDeepest = 200;
  if (depth > kDeepest) fail_expecting("a size that is nested less deeply");
  const std::string_view name = peek_word();
  const bool negative = position_ + 1 < text_.size() && text_[position_] == '-';
  if (negative && std::isdigit(static_cast<unsigned char>(text_[position_ + 1])) == 0) {
    ++position_;
    return -factor(depth + 1);
  }
  if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0) return integer();
  position_ += name.size();
  if (!accept('(')) return Dim::symbol(std::string(name));

  const auto combine = name == "min"         ? min
                       : name == "max"       ? max
                       : name == "floor_div" ? floor_div
                       : name == "broadcast" ? broadcast_size
                                             : nullptr;
  if (combine == nullptr) fail_expecting("min, max, floor_div or broadcast");
  Dim result = dim(depth + 1);
  while (accept(',')) result = combine(result, dim(depth + 1));
  expect(')');
  return result;
}

Dim Scanner::dim(int depth) {
  Dim sum = 0;
  for (int sign = 1; sign != 0; sign = accept('+') ? 1 : accept('-') ? -1 : 0) {
    Dim term = factor(depth);
    while (accept('*')) term = term * factor(depth);
    sum = sum + term * sign;
  }
  return sum;
}

void Scanner::fail_expecting(std::string_view what) const {
  const std::string_view found = text_.substr(position_, 20);
  fail(ErrorCode::kInvalidModel, "expected {}, found {}", what,
       found.empty() ? "the end" : quote(found.substr(0, found.find('\n'))));
}

int64_t Scanner::line() const {
  return 1 + std::count(text_.begin(), text_.begin() + position_, '\n');
}

}  // namespace quench
