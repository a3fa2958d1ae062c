#include "plan/transfers.h"

#include <algorithm>

#include "base/checked.h"

namespace quench {
namespace {

// The device fetches one chunk while the threads fill the next, a share at a time.
constexpr size_t kChunkBytes = size_t{4} << 20;
constexpr size_t kShareBytes = size_t{256} << 10;

size_t room_for(const Tensor& tensor) {
  return round_up(static_cast<int64_t>(tensor.byte_size()), Queue::kAlignment);
}

bool is_placed(const Tensor& tensor, std::span<std::byte* const> places) {
  return tensor.data() != nullptr && std::ranges::count(places, tensor.data()) > 0;
}

size_t room_for(std::span<const Tensor> tensors, std::span<std::byte* const> places) {
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += is_placed(tensor, places) ? 0 : room_for(tensor);
  return bytes;
}

}  // namespace

Transfers::Transfers(Workspace& workspace)
    : workspace_(workspace),
      inputs_{&workspace.new_storage(), &workspace.new_storage()},
      pinned_inputs_(workspace.queue.get(), true),
      pinned_outputs_(workspace.queue.get(), true) {}

void Transfers::upload(std::span<const Tensor> inputs, std::span<std::byte* const> places,
                       std::vector<const std::byte*>& addresses) {
  // After a run that failed, the device may still be reading the pinned memory.
  workspace_.queue->wait();
  const size_t bytes = room_for(inputs, places);
  std::byte* device = inputs_[0]->reserve(bytes);
  std::byte* pinned = pinned_inputs_.reserve(bytes);
  // Each transfer costs microseconds, so small inputs share one.
  const bool are_small = bytes <= kShareBytes;
  size_t offset = 0;
  for (const Tensor& input : inputs) {
    if (is_placed(input, places)) {
      addresses.push_back(input.data());
      continue;
    }
    addresses.push_back(device + offset);
    if (are_small) {
      std::copy_n(input.data(), input.byte_size(), pinned + offset);
    } else {
      stage(device + offset, pinned + offset, {input.data(), input.byte_size()});
    }
    offset += room_for(input);
  }
  if (are_small) workspace_.queue->upload(device, {pinned, bytes});
}

void Transfers::stage(std::byte* to, std::byte* pinned, std::span<const std::byte> from) const {
  for (size_t start = 0; start < from.size(); start += kChunkBytes) {
    const size_t end = std::min(from.size(), start + kChunkBytes);
    const auto shares = static_cast<int64_t>((end - start + kShareBytes - 1) / kShareBytes);
    workspace_.pool.parallel_for(shares, [&](int64_t share, int /*thread*/) {
      const size_t first = start + share * kShareBytes;
      std::copy_n(from.data() + first, std::min(kShareBytes, end - first), pinned + first);
    });
    workspace_.queue->upload(to + start, {pinned + start, end - start});
  }
}

void Transfers::adopt(std::span<const Tensor> inputs, std::vector<const std::byte*>& addresses) {
  const auto needs_copy = [&](const Tensor& input) {
    return input.size() == 0 || workspace_.holds(input) ||
           reinterpret_cast<uintptr_t>(input.data()) % Queue::kAlignment != 0;
  };
  size_t bytes = 0;
  for (const Tensor& input : inputs) bytes += needs_copy(input) ? room_for(input) : 0;
  if (std::ranges::any_of(inputs, [&](const Tensor& x) { return inputs_[0]->holds(x.data()); }))
    std::swap(inputs_[0], inputs_[1]);
  std::byte* copies = inputs_[0]->reserve(bytes);
  for (const Tensor& input : inputs) {
    addresses.push_back(needs_copy(input) ? copies : input.data());
    if (!needs_copy(input)) continue;
    workspace_.queue->copy(copies, input.data(), input.byte_size());
    copies += room_for(input);
  }
}

void Transfers::download(std::span<Tensor> outputs, std::span<std::byte* const> places) {
  std::byte* pinned = pinned_outputs_.reserve(room_for(outputs, places));
  for (Tensor& output : outputs) {
    if (is_placed(output, places)) continue;
    workspace_.queue->download({pinned, output.byte_size()}, output.data());
    output.refer_to(pinned);
    pinned += room_for(output);
  }
  workspace_.queue->wait();
}

}  // namespace quench
