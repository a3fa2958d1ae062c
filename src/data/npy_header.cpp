#include "data/npy_header.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/checked.h"
#include "base/fail.h"
#include "base/text.h"
#include "data/file_kind.h"

namespace quench::data {
namespace {

// NumPy's own limit.
constexpr size_t kMostAxes = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr TypeCode kTypeCodes[] = {
    {"f2", DType::kF16}, {"f4", DType::kF32}, {"f8", DType::kF64}, {"b1", DType::kBool},
    {"i1", DType::kI8},  {"i2", DType::kI16}, {"i4", DType::kI32}, {"i8", DType::kI64},
    {"u1", DType::kU8},  {"u2", DType::kU16}, {"u4", DType::kU32}, {"u8", DType::kU64},
};

// Reads the few Python literals that a header is made of.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool at_end() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.empty();
  }

  bool accept(std::string_view token) {
    if (at_end() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(quote(token));
  }

  std::string_view string() {
    const bool opens = !at_end() && (rest_[0] == '\'' || rest_[0] == '"');
    const size_t close = opens ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (close == std::string_view::npos) fail_expecting("a string");
    const std::string_view text = rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) fail_expecting("True or False");
    return false;
  }

  int64_t integer() {
    if (at_end()) fail_expecting("a size");
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail_expecting("a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2's long integers
    return value;
  }

  // Calls `read_item` for each item of a list that may end in a comma.
  template <class ReadItem>
  void list(std::string_view open, std::string_view close, const ReadItem& read_item) {
    expect(open);
    while (!accept(close)) {
      read_item();
      if (!accept(",")) return expect(close);
    }
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    fail(ErrorCode::kInvalidModel, "its .npy header is malformed: expected {} before {}", what,
         quote(rest_.substr(0, 20)));
  }

 private:
  std::string_view rest_;
};

[[noreturn]] void refuse_elements(std::string_view what) {
  fail(ErrorCode::kUnsupported, "it holds {}; save plain arrays of floats, integers or booleans",
       what);
}

void read_type(Scanner& scanner, NpyHeader& header) {
  if (scanner.accept("[")) refuse_elements("structured records");
  std::string_view code = scanner.string();
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (known != std::end(kTypeCodes)) {
    header.dtype = known->dtype;
    return;
  }
  if (code.starts_with('O')) refuse_elements("pickled Python objects, which are never loaded");
  if (code.find_first_of("USa") == 0) refuse_elements("strings");
  if (code.starts_with('c')) refuse_elements("complex numbers");
  if (code.starts_with('V')) refuse_elements("raw bytes, which is how NumPy saves bfloat16");
  refuse_elements("elements of type " + quote(code.substr(0, 20)));
}

Extents read_shape(Scanner& scanner) {
  Extents shape;
  scanner.list("(", ")", [&] {
    if (shape.size() == kMostAxes) {
      fail(ErrorCode::kInvalidModel, "its shape has more than {} axes", kMostAxes);
    }
    shape.push_back(scanner.integer());
  });
  return shape;
}

NpyHeader parse_dictionary(std::string_view text) {
  NpyHeader header;
  Scanner scanner(text);
  std::set<std::string_view> missing = {"descr", "fortran_order", "shape"};
  scanner.list("{", "}", [&] {
    const std::string_view key = scanner.string();
    if (missing.erase(key) == 0) {
      fail(ErrorCode::kInvalidModel, "its .npy header has the unknown or repeated key {}",
           quote(key.substr(0, 20)));
    }
    scanner.expect(":");
    if (key == "descr") read_type(scanner, header);
    if (key == "fortran_order") header.fortran_order = scanner.boolean();
    if (key == "shape") header.shape = read_shape(scanner);
  });
  if (!scanner.at_end()) scanner.fail_expecting("its end");
  if (!missing.empty()) {
    fail(ErrorCode::kInvalidModel, "its .npy header lacks the key {}", quote(*missing.begin()));
  }
  return header;
}

}  // namespace

NpyHeader parse_npy_header(std::string_view file) {
  if (!is_npy(file)) fail(ErrorCode::kInvalidModel, "it does not start as an .npy file does");
  size_t position = kNpyMagic.size();
  const auto take = [&](size_t count) {
    if (count > file.size() - position) {
      fail(ErrorCode::kInvalidModel, "it is truncated inside its .npy header");
    }
    position += count;
    return file.substr(position - count, count);
  };
  const auto take_integer = [&](size_t bytes) {
    size_t value = 0;
    for (size_t i = 0; i < bytes; ++i) value |= size_t{static_cast<uint8_t>(take(1)[0])} << (8 * i);
    return value;
  };
  const size_t major = take_integer(1);
  const size_t minor = take_integer(1);
  if (major < 1 || major > 3 || minor != 0) {
    fail(ErrorCode::kUnsupported, "it has .npy version {}.{}; 1.0, 2.0 and 3.0 are known", major,
         minor);
  }
  NpyHeader header = parse_dictionary(take(take_integer(major == 1 ? 2 : 4)));
  header.data_offset = position;
  return header;
}

std::string format_npy_header(DType dtype, const Extents& shape) {
  const auto* known = std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype);
  if (known == std::end(kTypeCodes) || shape.size() > kMostAxes) {
    fail(ErrorCode::kUnsupported, "NumPy has no array of type {} and shape {}", name_of(dtype),
         to_string(shape));
  }
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(dtype) == 1 ? '|' : '<', known->code,
                  join(shape, ", ", [](int64_t extent) { return std::to_string(extent); }),
                  shape.size() == 1 ? "," : "");
  constexpr int64_t kPrefix = 10;  // magic, version and length
  const int64_t length = round_up(kPrefix + std::ssize(text) + 1, 64) - kPrefix;
  text.resize(length - 1, ' ');
  return fmt::format("{}\x01{}{}{}{}\n", kNpyMagic, '\0', static_cast<char>(length & 0xff),
                     static_cast<char>(length >> 8), text);
}

}  // namespace quench::data
