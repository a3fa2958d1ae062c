#include "base/text.h"

#include <gtest/gtest.h>

#include "base/hash.h"

namespace quench {
namespace {

TEST(Quote, EscapesWhatCouldDisturbATerminal) {
  EXPECT_EQ(quote("a\"b\\c\n\x1b"), R"("a\"b\\c\x0a\x1b")");
}

TEST(Quote, KeepsUtf8) { EXPECT_EQ(quote("é語😀"), "\"é語😀\""); }

TEST(Quote, EscapesBytesThatOnlyLookLikeUtf8) {
  EXPECT_EQ(quote("\xc3"), R"("\xc3")");                          // cut short
  EXPECT_EQ(quote("\xc0\xaf"), R"("\xc0\xaf")");                  // overlong
  EXPECT_EQ(quote("\xed\xa0\x80"), R"("\xed\xa0\x80")");          // a surrogate
  EXPECT_EQ(quote("\xf4\x90\x80\x80"), R"("\xf4\x90\x80\x80")");  // beyond U+10FFFF
}

TEST(Hash, GivesThePublishedValueOfXxh3) { EXPECT_EQ(hash_text(""), 0x2d06800538d394c2U); }

}  // namespace
}  // namespace quench
