#include "data/files.h"

namespace quench::data {
namespace {

using namespace std::string_literals;

std::string one_number(char value) { return npy_of("'|i1'", "(1,)", {&value, 1}); }

Dataset open(const std::vector<std::string>& arguments) { return Dataset::open(arguments); }

// As in "x=1 y=2; x=3 y=4; ", from each array's first element.
std::string summary(const Dataset& dataset) {
  std::string text;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    for (const auto& [name, tensor] : dataset.read(index)) {
      text += fmt::format("{}={} ", name, to_integers(tensor).at(0));
    }
    text.insert(text.size() - 1, ";");
  }
  return text;
}

TEST(Dataset, HoldsRecordsGivenInMemory) {
  EXPECT_EQ(Dataset().size(), 0);
  const Dataset dataset(std::vector<Record>{{{"x", cube(DType::kF32)}}});
  EXPECT_EQ(summary(dataset), "x=0; ");
  EXPECT_THAT([&] { dataset.read(1); }, fails_with("no record 1"));
}

TEST(Dataset, ReadsAFolderInNaturalOrderAndSkipsWhatIsNotData) {
  const TemporaryFolder folder;
  folder.write("s10.npy", one_number(3));
  folder.write("s2.NPY", one_number(1));
  folder.write("s003.npy", one_number(2));
  folder.write("s99999999999999999999999.npy", one_number(4));
  for (const char* other : {"._s2.npy", "README.md", "s2.npy.bak", "old.npy/s1.npy"}) {
    folder.write(other, "junk");
  }
  EXPECT_EQ(summary(open({folder.path()})), "=1; =2; =3; =4; ");
}

TEST(Dataset, JoinsArgumentsRecordByRecord) {
  const TemporaryFolder folder;
  folder.write("a/0.npy", one_number(1));
  folder.write("a/1.npy", one_number(2));
  folder.write("b/0.npy", one_number(3));
  folder.write("b/1.npy", one_number(4));
  const std::string a = folder / "a";
  const std::string b = folder / "b";
  EXPECT_EQ(summary(open({"x=" + a, "y=" + b})), "x=1 y=3; x=2 y=4; ");
  EXPECT_THAT([&] { open({a, b + "/0.npy"}); }, fails_with("numbers of files differ: 2 in"));
  EXPECT_THAT([&] { open({"x=" + a, "x=" + b}).read(0); }, fails_with("named \"x\""));
  EXPECT_THAT([&] { open({a, b}).read(0); }, fails_with("NAME=PATH"));
}

TEST(Dataset, ANamePicksOneArrayOutOfSeveral) {
  const std::string path = fixture("stored.npz");
  EXPECT_EQ(summary(open({"mask=" + path})), "mask=1; ");
  EXPECT_THAT([&] { read_first("ids=" + path); }, fails_with("it has \"cube\", \"mask\""));
}

TEST(Dataset, APathThatExistsWinsOverAName) {
  const TemporaryFolder folder;
  const std::string path = folder.write("données lr=0.1/été 1.npy", one_number(5));
  EXPECT_EQ(summary(open({path})), "=5; ");
  EXPECT_EQ(summary(open({"x=" + path})), "x=5; ");
  EXPECT_EQ(summary(open({"a=b=" + path})), "a=b=5; ");
}

TEST(Dataset, KnowsFilesByTheirContent) {
  EXPECT_EQ(read_content(content_of(fixture("stored.npz")), "wrong.npy").size(), 4U);
  EXPECT_EQ(read_content(one_number(1), "wrong.pb").size(), 1U);
  EXPECT_EQ(read_content(one_number(1), "bare").size(), 1U);
}

TEST(Dataset, ReadsAnOnnxTensor) {
  // dims: 2, data_type: INT8, name: "x", raw_data: 5, 6
  const Record record = read_content("\x08\x02\x10\x03\x42\x01x\x4a\x02\x05\x06", "input_0.PB");
  EXPECT_EQ(record.at(0).name, "x");
  EXPECT_TRUE(identical(record[0].tensor, integer_tensor_of(DType::kI8, {2}, Integers{5, 6})));
}

TEST(Dataset, MissingFilesAndEmptyFoldersFailOnOpening) {
  const TemporaryFolder folder;
  const std::string missing = folder / "missing.npy";
  EXPECT_THAT([&] { open({"x=" + missing}); }, fails_with('"' + missing + "\": No such file"));
  EXPECT_THAT([&] { open({folder.path()}); }, fails_with("holds no .npy, .npz or .pb files"));
}

TEST(Dataset, NamesTheFileAndWhatIsWrongWithIt) {
  const std::pair<std::string, std::string> mistakes[] = {
      {"", "the file is empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"},
      {"\x80\x04\x95", "it is a Python pickle"},
      {"\x89PNG\r\n", "it is an image"},
      {"1,2,3\n", "it is text"},
      {"\x00\x00\x80\x3f"s, "it is raw bytes"},
      {"PK\x03\x04", "the archive is truncated"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { read_content(mistake.first, "photos.npz"); },
                fails_with("photos.npz\": " + mistake.second));
  }
  EXPECT_THAT([] { read_content("\x08\x09", "vit.onnx"); }, fails_with("it is a model"));
}

}  // namespace
}  // namespace quench::data
