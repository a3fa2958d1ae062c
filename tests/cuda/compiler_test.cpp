#include "cuda/compiler.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "cuda/libraries/library.h"
#include "cuda/on_gpu.h"
#include "support/temporary_folder.h"

namespace quench::cuda {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Compiler = WithNvrtc;

// Sets an environment variable, or with a null value removes it, while it lives.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    set(value);
  }
  ~Variable() { set(before_ ? before_->c_str() : nullptr); }

 private:
  void set(const char* value) const {
    value != nullptr ? setenv(name_, value, 1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> before_;
};

std::vector<Source> kernel_of(const std::string& body) {
  return {{"run", "extern \"C\" __global__ void run(int* p) { " + body + " }"}};
}

std::vector<fs::path> files_in(const TemporaryFolder& folder) {
  return {fs::directory_iterator(folder.path()), fs::directory_iterator()};
}

TEST(Libraries, AMissingOneSaysWhatToInstall) {
  const TemporaryFolder empty;
  const Variable path("QUENCH_CUDA_PATH", empty.path().c_str());
  EXPECT_THAT(error_of([] { open_component({"NVRTC", "nvrtc", "cuda-nvrtc"}); }),
              testing::ContainsRegex("pip install '?nvidia-cuda-nvrtc"));
}

TEST(Libraries, AreLookedForInThePackagesOfTheActivePython) {
  const TemporaryFolder folder;
  const fs::path packages = folder.write("lib/python3.12/site-packages/any", "").parent_path();
  const Variable path("QUENCH_CUDA_PATH", nullptr);
  const Variable environment("VIRTUAL_ENV", folder.path().c_str());
  EXPECT_THAT(
      folders_to_search({"NVRTC", "nvrtc", "cuda-nvrtc"}),
      testing::IsSupersetOf({packages / "nvidia/cu13/lib", packages / "nvidia/cuda_nvrtc/lib"}));
}

TEST_F(Compiler, CachesBySourceAndArchitecture) {
  const TemporaryFolder cache;
  const Cubin first = compile(kernel_of("*p = 1;"), {90, cache.path()})[0];
  const fs::path entry = files_in(cache).at(0);
  const fs::file_time_type long_ago = fs::last_write_time(entry) - std::chrono::hours(1);
  fs::last_write_time(entry, long_ago);

  const Cubin again = compile(kernel_of("*p = 1;"), {90, cache.path()})[0];
  EXPECT_EQ(fs::last_write_time(entry), long_ago);
  EXPECT_EQ(again.image, first.image);
  EXPECT_EQ(again.log, first.log);
  EXPECT_NE(compile(kernel_of("*p = 2;"), {90, cache.path()})[0].image, first.image);
  EXPECT_NE(compile(kernel_of("*p = 1;"), {80, cache.path()})[0].image, first.image);
  EXPECT_EQ(files_in(cache).size(), 3);
}

TEST_F(Compiler, ReplacesADamagedEntry) {
  const TemporaryFolder cache;
  const Cubin first = compile(kernel_of("*p = 1;"), {90, cache.path()})[0];
  for (const size_t size : {200, 3, 0}) {
    fs::resize_file(files_in(cache).at(0), size);
    EXPECT_EQ(compile(kernel_of("*p = 1;"), {90, cache.path()})[0].image, first.image);
  }
}

TEST_F(Compiler, WorksWhereTheCacheCannotBeWritten) {
  const TemporaryFolder folder;
  EXPECT_THAT(compile(kernel_of("*p = 1;"), {90, folder.write("file", "") / "cache"})[0].image,
              testing::StartsWith("\177ELF"));
}

TEST_F(Compiler, ReportsErrorsInTheSourceAndUnknownGpus) {
  EXPECT_THAT(error_of([] { compile(kernel_of("*p = missing;"), {90, {}}); }),
              HasSubstr("missing"));
  EXPECT_THAT(error_of([] { compile(kernel_of("*p = 1;"), {990, {}}); }),
              HasSubstr("install a newer one"));
}

TEST_F(Compiler, WarnsOfLocalMemory) {
  const std::string indexed = "int a[99]; for (int i = 0; i < 99; ++i) a[i] = p[i]; *p = a[p[99]];";
  EXPECT_THAT(performance_warnings(compile(kernel_of(indexed), {90, {}})[0]),
              HasSubstr("stack frame"));
  EXPECT_EQ(performance_warnings(compile(kernel_of("*p = 1;"), {90, {}})[0]), "");
}

}  // namespace
}  // namespace quench::cuda
