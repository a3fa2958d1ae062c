// The targets must reach their parsers, or fuzzing them would show nothing.
#include <gtest/gtest.h>

#include "base/file.h"
#include "fuzz/targets.h"
#include "quench/compile.h"
#include "support/temporary_folder.h"

namespace quench::fuzz {
namespace {

TEST(FuzzTargets, TakeSoundFilesAndRefuseTheirFirstHalves) {
  for (const auto& [target, file] : {std::pair("onnx", "/cli/releases/model.onnx"),
                                     std::pair("qnch", "/cli/releases/0.1/int8.qnch"),
                                     std::pair("npy", "/cli/releases/input.npy"),
                                     std::pair("npz", "/cli/releases/0.1/int8.npz")}) {
    const SharedBytes bytes = map_file(QUENCH_TESTS_FOLDER + std::string(file));
    EXPECT_TRUE(takes(targets().at(target), bytes.text())) << file;
    EXPECT_FALSE(takes(targets().at(target), bytes.text().substr(0, bytes.bytes.size() / 2)));
  }
}

TEST(FuzzTargets, TakeSoundStatistics) {
  const TemporaryFolder folder;
  compile(std::filesystem::path(QUENCH_TESTS_FOLDER "/cli/releases/model.onnx"),
          {.quant = "int8-static",
           .calib = Dataset::open({{QUENCH_TESTS_FOLDER "/cli/releases/input.npy"}}),
           .save_stats = folder / "stats",
           .tune = "off"});
  EXPECT_TRUE(takes(targets().at("stats"), map_file(folder / "stats").text()));
}

}  // namespace
}  // namespace quench::fuzz
