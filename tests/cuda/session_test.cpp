// Sessions on the caller's buffers and streams.
#include <gmock/gmock.h>

#include <thread>

#include "api/model_state.h"
#include "base/arrays.h"
#include "cuda/bound_step.h"
#include "cuda/on_gpu.h"
#include "ir/compose.h"
#include "lower/lower.h"
#include "lower/target.h"

namespace quench::cuda {
namespace {

using testing::ElementsAreArray;
using testing::HasSubstr;

constexpr int64_t kCount = 1000;

// y = x[indices] * 2
Model picking_model() {
  Builder b;
  const Value x = b.add(Input{"x", DType::kF32, {kCount}});
  const Value indices = b.add(Input{"indices", DType::kI64, {kCount}});
  const Value picked = b.add(Gather{0}, {x, indices});
  b.output("y", picked + picked);
  const ModelFile file = {b.finish(), "cpu:dot", "none", {}};
  return make_model(file, lower(file.graph, *backend_for({}, "cuda", "f32")));
}

// start, start + step, ...
std::vector<double> progression(double start, double step) {
  std::vector<double> values;
  for (int i = 0; i < kCount; ++i) values.push_back(start + step * i);
  return values;
}

class SessionOnGpu : public OnGpu {
 protected:
  // `shift` bytes past an aligned address.
  Tensor on_gpu(DType dtype, std::span<const double> values, int shift = 0) const {
    const Tensor host = tensor_of(dtype, {kCount}, values);
    const auto buffer = std::make_shared<Buffer>(device(), host.byte_size() + shift);
    stream().upload(buffer->address() + shift, {host.data(), host.byte_size()});
    return {dtype, {kCount}, pointer_to(buffer->address() + shift), buffer};
  }

  Tensor reversal() const { return on_gpu(DType::kI64, progression(kCount - 1, -1)); }

  std::vector<double> read(const Tensor& tensor) const {
    Tensor host(tensor.dtype(), tensor.shape());
    stream().download({host.mutable_data(), host.byte_size()}, address_of(tensor.data()));
    stream().synchronize();
    return to_doubles(host);
  }
};

TEST_F(SessionOnGpu, FollowsTheCallersBuffersAsTheyChange) {
  Session session(picking_model(), 1);
  const Tensor indices = reversal();
  std::vector<Tensor> xs;
  for (int i = 0; i < 12; ++i)
    xs.push_back(on_gpu(DType::kF32, progression(i, 1), i % 3 == 2 ? 4 : 0));
  std::vector<Tensor> outputs = {on_gpu(DType::kF32, progression(0, 0))};
  for (const int in_use : {1, 3, 12}) {
    for (int call = 0; call < 4 * in_use; ++call) {
      const int i = call % in_use;
      session.run_on_device(std::vector{xs[i], indices}, stream().handle(), outputs);
      ASSERT_THAT(read(outputs[0]), ElementsAreArray(progression(2.0 * (i + kCount - 1), -2)));
    }
  }
}

TEST_F(SessionOnGpu, TakesItsOwnOutputsOnChangingStreams) {
  Session session(picking_model(), 1);
  std::vector<Tensor> inputs = {on_gpu(DType::kF32, progression(0, 1)), reversal()};
  stream().synchronize();
  const Stream other(device());
  for (int call = 0; call < 10; ++call)
    inputs[0] = session.run_on_device(inputs, call % 2 == 0 ? other.handle() : nullptr)[0];
  session.wait();
  EXPECT_THAT(read(inputs[0]), ElementsAreArray(progression(0, 1024)));
}

TEST_F(SessionOnGpu, ReportsABadIndexOnceAndGoesOn) {
  Session session(picking_model(), 1);
  const Tensor x = on_gpu(DType::kF32, progression(0, 1));
  const Tensor beyond = on_gpu(DType::kI64, progression(1, 1));
  session.run_on_device(std::vector{x, beyond}, stream().handle());
  EXPECT_THAT(error_of([&] { session.wait(); }), HasSubstr("index 1000 is out of range"));
  const Tensor indices = reversal();
  session.run_on_device(std::vector{x, indices}, stream().handle());
  EXPECT_EQ(error_of([&] { session.wait(); }), "");
}

TEST_F(SessionOnGpu, RefusesTheHostsMemoryAndOutputsOfAnotherShape) {
  Session session(picking_model(), 1);
  std::vector<Tensor> inputs = {Tensor(DType::kF32, {kCount}), reversal()};
  EXPECT_THAT(error_of([&] { session.run_on_device(inputs, stream().handle()); }),
              HasSubstr("input 0 is not in the GPU's memory"));
  inputs[0] = on_gpu(DType::kF32, progression(0, 1));
  std::vector<Tensor> outputs = {on_gpu(DType::kF32, progression(0, 0)).rows(0, 10)};
  EXPECT_THAT(error_of([&] { session.run_on_device(inputs, stream().handle(), outputs); }),
              HasSubstr("is f32[1000], but the tensor for it is f32[10]"));
}

TEST_F(SessionOnGpu, SharesAModelBetweenThreads) {
  const Model model = picking_model();
  const Tensor indices = tensor_of(DType::kI64, {kCount}, progression(0, 1));
  const auto work = [&](double start) {
    Session session(model, 1);
    for (int call = 0; call < 20; ++call) {
      const Tensor x = tensor_of(DType::kF32, {kCount}, progression(start + call, 1));
      EXPECT_EQ(to_doubles(session.run(std::vector{x, indices})[0]),
                progression(2 * (start + call), 2));
    }
  };
  std::vector<std::thread> threads;
  for (const double start : {0, 100, 200, 300}) threads.emplace_back(work, start);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace quench::cuda
