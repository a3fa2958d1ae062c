// The targets must reach their parsers, or fuzzing them would show nothing.
#include <gtest/gtest.h>

#include "base/file.h"
#include "fuzz/targets.h"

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

}  // namespace
}  // namespace quench::fuzz
