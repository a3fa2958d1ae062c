#include "data/files.h"

namespace quench::data {
namespace {

using namespace std::string_literals;

Integers labels_in(std::string_view content) {
  return read_labels(TemporaryFolder().write("labels", content));
}

void expect_refused(const std::string& content, const std::string& cause) {
  EXPECT_THAT([&] { labels_in(content); }, fails_with(cause));
}

TEST(Labels, ComeFromIntegersOrWholeFloatsInARowOrAColumn) {
  EXPECT_EQ(labels_in(npy_of("'|u1'", "(2,)", "\x03\xff")), (Integers{3, 255}));
  EXPECT_EQ(labels_in(npy_of("'>f2'", "(2, 1)", "\x42\x00\x3c\x00"s)), (Integers{3, 1}));
  EXPECT_EQ(read_labels(fixture("unnamed.npz")), (Integers{3, 1, 2}));
}

TEST(Labels, ComeFromTextHoweverItWasSaved) {
  for (const char* text : {"3\n1\n20", "3\r1\r20\r", " 3 \n1\t\n20\n\n\n", "label\n3\n1\n20\n",
                           "\ufeff3\r\n1\r\n20\r\n", "\ufeff\"class\"\r\n\"3\"\r\n\"1\"\r\n\"20\"",
                           "# digits\n3.000e+00\n1.0\n2.000e+01\n"}) {
    EXPECT_EQ(labels_in(text), (Integers{3, 1, 20})) << text;
  }
}

TEST(Labels, RefuseArraysThatAreNotOneClassPerSample) {
  expect_refused(npy_of("'|u1'", "(1, 2)", "\x01\x01"), "shape [1, 2]");
  expect_refused(npy_of("'>f2'", "(1,)", "\x38\x00"s), "element 0 is 0.5");
  expect_refused(npy_of("'|i1'", "(2,)", "\x01\xff"), "element 1 is -1");
  expect_refused(content_of(fixture("stored.npz")), "a file of their own");
}

TEST(Labels, RefuseTextThatWouldShiftOrChangeThem) {
  expect_refused("1\n\n2\n", "line 2 is \"\"");
  expect_refused("1x\n2\n", "line 1 is \"1x\"");
  expect_refused("nan\n2\n", "line 1");
  expect_refused("1\n2.5\n", "line 2");
  expect_refused("cat\ndog\n", "not a class number");
  expect_refused("id,label\n0,3\n", "one column");
  expect_refused("label\n", "holds no class numbers");
  expect_refused("\xff\xfe"s + "1\0"s, "UTF-16");
  expect_refused("", "labels\": the file is empty");
}

}  // namespace
}  // namespace quench::data
