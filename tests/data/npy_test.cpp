#include "data/npy.h"

#include "data/files.h"
#include "data/npy_header.h"

namespace quench::data {
namespace {

using namespace std::string_literals;

void expect_refused(const std::string& content, const std::string& cause) {
  EXPECT_THAT([&] { read_content(content); }, fails_with(cause));
}

TEST(Npy, ReadsEveryVersion) {
  for (const char* name : {"version_1.npy", "version_2.npy", "version_3.npy"}) {
    const Record record = read_first(fixture(name));
    ASSERT_EQ(record.size(), 1U);
    EXPECT_EQ(record[0].name, "");
    EXPECT_TRUE(identical(record[0].tensor, cube(DType::kF32))) << name;
  }
}

TEST(Npy, ReadsEveryTypeInEitherByteOrderAndEitherAxisOrder) {
  const Record record = read_first(fixture("layouts.npz"));
  ASSERT_EQ(record.size(), 11U * 2 * 2);
  for (const auto& [name, tensor] : record) {
    const std::string type = name[0] + std::to_string((name[1] - '0') * 8);
    EXPECT_TRUE(identical(tensor, cube(dtype_named(type).value()))) << name;
  }
}

TEST(Npy, UsesTheFilesOwnMemory) {
  const SharedBytes file = map_file(fixture("version_1.npy"));
  EXPECT_EQ(parse_npy(file).data(), file.bytes.data() + 128);
}

TEST(Npy, AcceptsOtherWritersSpellingsAndRealignsTheirElements) {
  const std::string header = R"({"shape":(2L,1L),"descr":"=i2","fortran_order":True} )";
  ASSERT_EQ(header.size() % 2, 1U);
  const Tensor tensor = read_content(npy_with_header(header, "\x01\x01\xff\xff"))[0].tensor;
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 2, 0U);
  EXPECT_EQ(tensor.shape(), (Extents{2, 1}));
  EXPECT_EQ(to_integers(tensor), (Integers{257, -1}));
}

TEST(Npy, StoresEveryTrueAsOne) {
  const Tensor tensor = read_content(npy_of("'|b1'", "(3,)", "\xff\x00\x01"s))[0].tensor;
  EXPECT_TRUE(identical(tensor, integer_tensor_of(DType::kBool, {3}, Integers{1, 0, 1})));
}

TEST(Npy, RefusesOtherElementsByName) {
  expect_refused(npy_of("'|O'", "(1,)", ""), "pickled Python objects");
  expect_refused(npy_of("'<U5'", "(0,)", ""), "strings");
  expect_refused(npy_of("'|S5'", "(0,)", ""), "strings");
  expect_refused(npy_of("[('a', '<f4')]", "(0,)", ""), "structured");
  expect_refused(npy_of("'<c8'", "(0,)", ""), "complex");
  expect_refused(npy_of("'<f16'", "(0,)", ""), "\"f16\"");
}

TEST(Npy, ComparesTheClaimedSizeWithTheFileBeforeAllocating) {
  expect_refused(npy_of("'>f8'", "(1000000, 1000000)", "12345678"), "truncated");
  expect_refused(npy_of("'<f4'", "(4294967296, 4294967296)", ""), "too many elements");
  expect_refused(npy_of("'<f4'", "(99999999999999999999,)", ""), "malformed");
  expect_refused(npy_of("'<f4'", "(-1,)", ""), "negative");
}

TEST(Npy, RefusesAFileWithASecondArrayAppended) {
  const std::string file = content_of(fixture("version_1.npy"));
  expect_refused(file + file, "a file holds one array");
}

TEST(Npy, RefusesAMalformedHeader) {
  expect_refused(npy_with_header("{'descr': '<f4', 'shape': (0,)}"), "lacks the key");
  expect_refused(npy_with_header("{'shape': (0,), 'shape': (1,)}"), "repeated key");
  expect_refused(npy_with_header("{'descr"), "malformed");
  expect_refused("\x93NUMPY\x04\x00"s, "version 4.0");
}

TEST(Npy, ReportsTruncationAtAnyLength) {
  const std::string file = content_of(fixture("version_2.npy"));
  for (size_t length = 1; length < file.size(); ++length) {
    expect_refused(file.substr(0, length), "truncated");
  }
}

TEST(Npy, FormatsTheHeaderThatNumpyDoes) {
  EXPECT_EQ(format_npy_header(DType::kF32, {2, 3, 4}),
            content_of(fixture("version_1.npy")).substr(0, 128));
}

}  // namespace
}  // namespace quench::data
