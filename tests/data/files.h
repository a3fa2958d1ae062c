// What the tests of src/data share.
#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <numeric>
#include <string>
#include <vector>

#include "base/arrays.h"
#include "quench/data.h"
#include "support/temporary_folder.h"

namespace quench::data {

using Integers = std::vector<int64_t>;

// A file that make_fixtures.py wrote.
inline std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::path(QUENCH_TESTS_FOLDER) / "data/fixtures" / name;
}

// The fixtures' numpy.arange(24).reshape(2, 3, 4).
inline Tensor cube(DType dtype) {
  Integers values(24);
  std::iota(values.begin(), values.end(), 0);
  return integer_tensor_of(dtype, {2, 3, 4}, values);
}

// A version 1.0 file with a header of under 256 bytes, not padded.
inline std::string npy_with_header(std::string_view header, std::string_view elements = {}) {
  return fmt::format("\x93NUMPY\x01{}{}{}{}{}", '\0', static_cast<char>(header.size()), '\0',
                     header, elements);
}

inline std::string npy_of(std::string_view type, std::string_view shape,
                          std::string_view elements) {
  return npy_with_header(
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}\n", type, shape),
      elements);
}

inline Record read_first(const std::string& argument) {
  return Dataset::open({&argument, 1}).read(0);
}

inline Record read_content(std::string_view content, std::string_view name = "sample.npy") {
  return read_first(TemporaryFolder().write(name, content));
}

// Matches a function that throws an Error whose message has this text in it.
inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace quench::data
