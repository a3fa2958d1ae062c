#include "base/file.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "quench/error.h"
#include "support/temporary_folder.h"

namespace quench {
namespace {

namespace fs = std::filesystem;

int64_t files_in(const TemporaryFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

TEST(AtomicFile, ReplacesTheOldFileOnlyOnCommit) {
  const TemporaryFolder folder;
  const fs::path path = folder.write("model", "old");
  AtomicFile file(path);
  file.write("new ");
  file.write("text");
  EXPECT_EQ(content_of(path), "old");
  file.commit();
  EXPECT_EQ(content_of(path), "new text");
  EXPECT_EQ(files_in(folder), 1);
}

TEST(AtomicFile, LeavesNothingBehindWhenAbandoned) {
  const TemporaryFolder folder;
  AtomicFile(folder / "model").write("half");
  check_writable(folder / "model");
  EXPECT_EQ(files_in(folder), 0);
}

TEST(AtomicFile, WritesThroughASymbolicLink) {
  const TemporaryFolder folder;
  fs::create_symlink(folder.write("target", "old"), folder / "link");
  write_text_file(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(content_of(folder / "target"), "new");
}

TEST(AtomicFile, DoesNotDisturbAMappingOfTheOldFile) {
  const TemporaryFolder folder;
  const SharedBytes old = map_file(folder.write("model", "old"));
  write_text_file(folder / "model", "");
  EXPECT_EQ(old.text(), "old");
  EXPECT_EQ(map_file(folder / "model").text(), "");
}

TEST(Files, FoldersPipesAndMissingPathsAreRefusedWithoutWaiting) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  for (const fs::path& path : {folder.path(), folder / "pipe", folder / "no/file", fs::path()}) {
    EXPECT_THROW(map_file(path), Error) << path;
    EXPECT_THROW(check_writable(path), Error) << path;
  }
}

}  // namespace
}  // namespace quench
