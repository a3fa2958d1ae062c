#include "cuda/device.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/fail.h"
#include "cuda/functors.h"
#include "cuda/on_gpu.h"
#include "cuda/products/product.h"
#include "cuda/rows.h"

namespace quench::cuda {
namespace {

using enum DType;
using testing::HasSubstr;
using Devices = OnGpu;

TEST(Driver, SaysWhatToInstallWhereItIsMissing) {
  if (driver_version()) GTEST_SKIP() << "this machine has a driver";
  EXPECT_THAT(error_of([] { Device(); }), HasSubstr("install version 525 or later"));
}

TEST_F(Devices, ANumberBeyondTheLastIsRefused) {
  EXPECT_THAT(error_of([] { Device(4096); }), HasSubstr("there is no GPU 4096"));
}

TEST_F(Devices, RunningOutOfMemoryIsAnErrorThatPasses) {
  EXPECT_THAT(error_of([&] { Buffer(device(), size_t{1} << 42); }), HasSubstr("MB are free"));
  EXPECT_NE(Buffer(device(), 1).address(), 0);
}

TEST_F(Devices, AnyThreadCanUseAStream) {
  const Output output = make_output(kU8, 3);
  std::thread([&] { stream().fill(output.address, std::byte{7}, 3); }).join();
  EXPECT_EQ(take(output), Values(3, 7));
}

TEST_F(Devices, AStreamStopsRecordingAfterAnError) {
  EXPECT_EQ(error_of([&] { LaunchGraph(stream(), [] { fail(ErrorCode::kInternal, "no"); }); }),
            "no");
  EXPECT_EQ(error_of([&] { stream().synchronize(); }), "");
}

// Kernels overlap their predecessors, so one that read or wrote too early would lose a step here.
TEST_F(Devices, EachKernelOfAGraphSeesTheResultsOfThoseBefore) {
  constexpr int kRows = 3000;
  constexpr int kSize = 256;
  constexpr int kRounds = 3;
  Values identity(kSize * kSize);
  for (int i = 0; i < kSize; ++i) identity[i * kSize + i] = 1;
  const Address weights = upload(kF16, identity);
  const Output x = make_output(kF16, kRows * kSize);
  const Output y = make_output(kF16, kRows * kSize);

  // y = x + 1, then x = (y + x + 1) / 2 in place.
  const Functor increment = {
      {{kF16}}, {{kF16}}, "store<0>(row, [](auto x) { return get<0>(x) + 1; });"};
  const Functor average = {{{kF16}}, {{kF16}}, "return (sum + get<0>(x) + 1) / 2;"};
  const RowsCandidate first = rows_candidates({kRows, kSize, increment}, device().gpu())[0];
  const auto seconds = sample(
      product_candidates({kF16, kSize, kSize, false, false, average}, device().gpu(), kRows), 4, 0);
  const Kernel first_kernel = load(std::vector{first})[0];
  const std::vector<Kernel> second_kernels = load(seconds);
  const LaunchGraph graph(stream(), [&] {
    for (size_t i = 0; i < seconds.size(); ++i) {
      first_kernel.launch(stream(), first.prepare({kRows, kSize, {{x.address}, {y.address}}}));
      second_kernels[i].launch(
          stream(), seconds[i].prepare({kRows, y.address, 0, weights, {{x.address}, {x.address}}}));
    }
  });

  stream().fill(x.address, std::byte{0}, 2 * kRows * kSize);
  const Event start(stream());
  for (int round = 0; round < kRounds; ++round) graph.launch(stream());
  EXPECT_GT(Event(stream()).seconds_since(start), 0);
  EXPECT_TRUE(agree(kF16, take(x), Values(kRows * kSize, kRounds * seconds.size()), 0));
}

}  // namespace
}  // namespace quench::cuda
