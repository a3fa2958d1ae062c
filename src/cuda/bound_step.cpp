#include "cuda/bound_step.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"

namespace quench::cuda {
namespace {

// A timing is a graph of runs that takes about this long, so that its launch is lost in it.
constexpr double kSecondsPerGraph = 500e-6;
constexpr int kMostRunsPerGraph = 160;
constexpr int kGraphsPerTiming = 3;

class BoundStep : public DeviceKernel {
 public:
  BoundStep(const Step& step, const StepCandidate& candidate, StepResources resources, Lane& lane)
      : step_(step), enqueue_(candidate.enqueue), resources_(std::move(resources)), lane_(lane) {}

  size_t scratch_bytes() const override { return resources_.workspace_bytes; }

  void run(const quench::Launch& launch) const override {
    enqueue(addresses_of(launch), step_.number);
  }

  double seconds(const quench::Launch& launch) const override {
    const Addresses addresses = addresses_of(launch);
    const LaunchGraph once = lane_.record([&] { enqueue(addresses, 0); });
    const double alone = lane_.time(2, [&] { once.launch(lane_.stream); }).back();
    // A launch of its own adds some microseconds.
    const double estimate = std::max(alone - 4e-6, alone / 4);
    const int runs = static_cast<int>(
        std::clamp<double>(kSecondsPerGraph / std::max(estimate, 1e-9), 1, kMostRunsPerGraph));
    const std::vector<Addresses> turns = with_copied_weights(addresses, runs);
    const LaunchGraph graph = lane_.record([&] {
      for (int i = 0; i < runs; ++i) enqueue(turns[i % turns.size()], i);
    });
    std::vector<double> times =
        lane_.time(1 + kGraphsPerTiming, [&] { graph.launch(lane_.stream); });
    std::sort(times.begin() + 1, times.end());
    return times[1 + kGraphsPerTiming / 2] / runs;
  }

 private:
  struct Addresses {
    std::vector<Address> inputs = {};
    std::vector<Address> outputs = {};
    std::vector<Address> derived = {};
    Address workspace = 0;
  };

  Addresses addresses_of(const quench::Launch& launch) const {
    Addresses addresses = {.workspace = address_of(launch.scratch[0])};
    for (const std::byte* input : launch.inputs) addresses.inputs.push_back(address_of(input));
    for (const std::byte* output : launch.outputs) addresses.outputs.push_back(address_of(output));
    for (const Buffer& buffer : resources_.derived) addresses.derived.push_back(buffer.address());
    return addresses;
  }

  void enqueue(const Addresses& addresses, size_t turn) const {
    const Device::Scope scope(lane_.stream.device());
    enqueue_({.stream = lane_.stream,
              .kernels = resources_.kernels,
              .inputs = addresses.inputs,
              .outputs = addresses.outputs,
              .derived = addresses.derived,
              .workspace = addresses.workspace,
              .counters = lane_.counters.address(),
              .fault = resources_.fault,
              .direction = turn % 2 == 0 ? Direction::kForwards : Direction::kBackwards});
  }

  // Calls visit(address, bytes, offset) for each of the step's weights as they would lie side by
  // side, and gives their bytes in all.
  template <class Visit>
  size_t for_each_weight(Addresses& addresses, const Visit& visit) const {
    size_t offset = 0;
    const auto place = [&](Address& address, size_t bytes) {
      visit(address, bytes, offset);
      offset += round_up(static_cast<int64_t>(bytes), Queue::kAlignment);
    };
    for (size_t i = 0; i < addresses.inputs.size(); ++i) {
      if (const std::optional<Const>& constant = step_.definition->constants[i])
        place(addresses.inputs[i], constant->stored.byte_size());
    }
    for (size_t i = 0; i < addresses.derived.size(); ++i)
      place(addresses.derived[i], resources_.derived[i].bytes());
    return offset;
  }

  // Between two uses of its weights, a real run reads those of all other steps. Runs that take
  // turns with as many bytes of copies find the cache in the same state.
  std::vector<Addresses> with_copied_weights(Addresses addresses, int runs) const {
    const Stream& stream = lane_.stream;
    const size_t ring_bytes =
        std::min(resources_.all_weight_bytes, 2 * stream.device().cache_bytes());
    const size_t bytes = for_each_weight(addresses, [](Address, size_t, size_t) {});
    const size_t copies = bytes == 0 ? 0 : std::min<size_t>(ring_bytes / bytes, runs);
    if (copies < 2) return {addresses};
    if (!lane_.ring || lane_.ring->bytes() < ring_bytes)
      lane_.ring.emplace(stream.device(), ring_bytes);
    const Address ring = lane_.ring->address();
    for_each_weight(addresses, [&](Address address, size_t count, size_t offset) {
      stream.copy(ring + offset, address, count);
    });
    for (size_t done = 1; done < copies; done *= 2)
      stream.copy(ring + done * bytes, ring, std::min(done, copies - done) * bytes);
    std::vector<Addresses> turns(copies, addresses);
    for (size_t i = 0; i < copies; ++i) {
      for_each_weight(turns[i], [&](Address& address, size_t /*count*/, size_t offset) {
        address = ring + i * bytes + offset;
      });
    }
    return turns;
  }

  const Step& step_;
  std::function<void(const StepCall&)> enqueue_;
  StepResources resources_;
  Lane& lane_;
};

}  // namespace

Lane::Lane(const Device& device) : own(device), stream(own), counters(device, kCounterBytes) {
  own.fill(counters.address(), std::byte{0}, kCounterBytes);
}

void Lane::divert(const Stream& other, const std::function<void()>& work) {
  const Stream before = std::exchange(stream, other);
  try {
    work();
  } catch (...) {
    stream = before;
    throw;
  }
  stream = before;
}

LaunchGraph Lane::record(const std::function<void()>& work) {
  return {own, [&] { divert(own, work); }};
}

std::vector<double> Lane::time(int count, const std::function<void()>& work) const {
  std::vector<Event> events;
  while (std::ssize(events) <= count) events.emplace_back(stream);
  events[0].mark(stream);
  for (int i = 1; i <= count; ++i) {
    work();
    events[i].mark(stream);
  }
  std::vector<double> seconds;
  for (int i = 1; i <= count; ++i) seconds.push_back(events[i].seconds_since(events[i - 1]));
  return seconds;
}

std::unique_ptr<DeviceKernel> make_bound_step(const Step& step, const StepCandidate& candidate,
                                              StepResources resources, Lane& lane) {
  return std::make_unique<BoundStep>(step, candidate, std::move(resources), lane);
}

}  // namespace quench::cuda
