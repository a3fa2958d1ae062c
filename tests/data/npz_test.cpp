#include "data/npz.h"

#include "data/files.h"
#include "data/zip_writer.h"

namespace quench::data {
namespace {

using namespace std::string_literals;

Record fixture_arrays() {
  return {{"cube", cube(DType::kF32)},
          {"mask", integer_tensor_of(DType::kBool, {3}, Integers{1, 0, 1})},
          {"scalar", tensor_of(DType::kF64, {}, std::vector{2.5})},
          {"empty", Tensor(DType::kI64, {0, 3})}};
}

bool same_arrays(const Record& a, const Record& b) {
  return std::ranges::equal(a, b, [](const NamedTensor& x, const NamedTensor& y) {
    return x.name == y.name && identical(x.tensor, y.tensor);
  });
}

Record parse_copy(std::string_view content) {
  // Exactly sized, so that AddressSanitizer sees a read past the end.
  const auto copy = std::make_shared<std::vector<char>>(content.begin(), content.end());
  return parse_npz({std::as_bytes(std::span(*copy)), copy});
}

constexpr const char* kArchives[] = {"stored.npz", "compressed.npz", "zip64.npz"};

TEST(Npz, ReadsStoredCompressedAndZip64Archives) {
  for (const char* name : kArchives) {
    EXPECT_TRUE(same_arrays(read_first(fixture(name)), fixture_arrays())) << name;
  }
}

TEST(Npz, ALoneArraySavedWithoutANameHasNone) {
  EXPECT_EQ(read_first(fixture("unnamed.npz"))[0].name, "");
}

TEST(Npz, NamesWhatItRefuses) {
  EXPECT_THAT([] { read_first(fixture("objects.npz")); },
              fails_with("objects.npz\": array \"ragged\": it holds pickled"));
  EXPECT_THAT([] { read_first(fixture("checkpoint.zip")); }, fails_with("torch.save"));
  EXPECT_THAT([] { read_first(fixture("bzip2.npz")); }, fails_with("zip method 12"));
}

TEST(Npz, ReportsTruncationAtAnyLength) {
  for (const char* name : kArchives) {
    const std::string file = content_of(fixture(name));
    for (size_t length = 4; length < file.size(); ++length) {
      ASSERT_THAT([&] { parse_copy(file.substr(0, length)); }, fails_with("truncated")) << length;
    }
  }
}

// Zip has no checksum over names, so those may change.
TEST(Npz, ADamagedByteIsRefusedOrChangesNoArray) {
  const Record expected = fixture_arrays();
  for (const char* name : kArchives) {
    const std::string file = content_of(fixture(name));
    for (size_t position = 0; position < file.size(); ++position) {
      for (const int flip : {0x01, 0x80, 0xff}) {
        std::string damaged = file;
        damaged[position] = static_cast<char>(damaged[position] ^ flip);
        try {
          ASSERT_TRUE(std::ranges::equal(parse_copy(damaged), expected, identical,
                                         &NamedTensor::tensor, &NamedTensor::tensor))
              << name << " at " << position;
        } catch (const Error& error) {
          EXPECT_NE(error.code(), ErrorCode::kInternal);
        }
      }
    }
  }
}

TEST(Npz, RefusesAnImpossibleExpansionBeforeAllocating) {
  std::string file = content_of(fixture("compressed.npz"));
  // The first entry's size, in the directory and in its own header's zip64 field.
  file.replace(file.find("PK\x01\x02") + 24, 4, "\x00\x00\x00\x7f"s);
  file.replace(file.find("cube.npy") + 12, 4, "\x00\x00\x00\x7f"s);
  EXPECT_THAT([&] { parse_copy(file); }, fails_with("cannot expand"));
}

TEST(Npz, RefusesTwoArraysOfOneName) {
  const TemporaryFolder folder;
  const std::string array = content_of(fixture("version_1.npy"));
  ZipWriter archive(folder / "twice.npz");
  archive.add("x.npy", {std::as_bytes(std::span(array))});
  archive.add("x.NPY", {std::as_bytes(std::span(array))});
  archive.commit();
  EXPECT_THAT([&] { read_first(folder / "twice.npz"); }, fails_with("two arrays named \"x\""));
}

TEST(WriteNpz, KeepsAnyNameAndLetsEveryArrayBeUsedInPlace) {
  Record arrays = fixture_arrays();
  for (const char* name : {"", "/model/layer.0/Add:0", "café", "\xff", "x.npy", "a/"}) {
    arrays.push_back({name, cube(DType::kI64)});
  }
  const TemporaryFolder folder;
  write_npz(folder / "out.npz", arrays);
  const SharedBytes file = map_file(folder / "out.npz");
  const Record read = parse_npz(file);
  EXPECT_TRUE(same_arrays(read, arrays));
  for (const auto& [name, tensor] : read) {
    EXPECT_GT(tensor.data(), file.bytes.data()) << name;
    EXPECT_LT(tensor.data(), file.bytes.data() + file.bytes.size()) << name;
  }
}

TEST(WriteNpz, WritesBfloat16AsFloat32) {
  const TemporaryFolder folder;
  write_npz(folder / "out.npz", Record{{"x", cube(DType::kBF16)}});
  EXPECT_TRUE(identical(read_first(folder / "out.npz")[0].tensor, cube(DType::kF32)));
}

TEST(WriteNpz, LeavesTheOldFileWhenItFails) {
  const TemporaryFolder folder;
  const auto path = folder.write("out.npz", "old");
  const Record twice = {{"x", Tensor()}, {"x", Tensor()}};
  EXPECT_THAT([&] { write_npz(path, twice); }, fails_with("repeated"));
  EXPECT_THAT([&] { write_npz(path, Record{{"a\0b"s, Tensor()}}); }, fails_with("zero"));
  EXPECT_EQ(content_of(path), "old");
}

}  // namespace
}  // namespace quench::data
