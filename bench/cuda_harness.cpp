#include "cuda_harness.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "cuda/rows.h"

namespace quench::cuda {

size_t Harness::load(const std::vector<Step>& steps) {
  std::vector<Source> sources;
  for (const Step& step : steps) {
    for (const Variant& variant : step) {
      if (!loaded_.contains(variant.source.text)) sources.push_back(variant.source);
    }
  }
  const std::vector<Cubin> cubins = compile(sources, {.architecture = device().gpu().architecture});
  for (size_t i = 0; i < cubins.size(); ++i) {
    if (loaded_.contains(sources[i].text)) continue;
    loaded_.emplace(sources[i].text,
                    Loaded{Kernel(device(), cubins[i]), performance_warnings(cubins[i])});
  }
  return loaded_.size();
}

void Harness::launch(const Variant& variant, int layer, Direction direction) const {
  loaded_.at(variant.source.text).kernel.launch(stream_, variant.prepare(layer, direction));
}

const std::string& Harness::warnings(const Variant& variant) const {
  return loaded_.at(variant.source.text).warnings;
}

// Zeros would draw less power than real data, and so run at a higher clock.
Buffer Harness::random(Element element, int64_t count, double deviation) {
  constexpr int kColumns = 1024;
  const Functor functor = {{}, {{element}}, R"(
    store<0>(row, [](auto x) {
      u64 bits = (x.sizes[0] << 40) + x.row * 1024LL + x.column;
      for (int i = 0; i < 3; ++i) bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15ULL;
      const int bytes = __dp4a(static_cast<u32>(bits >> 32), 0x01010101U, 0U);
      return (bytes - 510) / 148.0f * x.sizes[1] * 1e-9f;
    });)"};
  Buffer buffer(device(), count * size_of(element));
  const RowsCandidate fill =
      rows_candidates({kColumns, functor}, device().gpu(), count / kColumns)[0];
  const RowsParameters call = {
      static_cast<int>(count / kColumns),
      kColumns,
      {.outputs = {buffer.address()}, .sizes = {++seed_, static_cast<int64_t>(deviation * 1e9)}}};
  const Variant variant = {fill.name, fill.source,
                           [&](int, Direction) { return fill.prepare(call); }};
  load({{variant}});
  launch(variant, 0);
  return buffer;
}

std::vector<double> Harness::time(const std::vector<std::function<void(int)>>& launches,
                                  int layers) const {
  constexpr int kRounds = 5;
  std::vector<LaunchGraph> graphs;
  for (const auto& launch : launches) {
    graphs.emplace_back(stream_, [&] {
      for (int layer = 0; layer < layers; ++layer) launch(layer);
    });
  }
  std::vector<std::vector<double>> seconds(graphs.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < graphs.size(); ++i) {
      // The first launch warms up, and keeps the GPU busy while the host sends the second.
      graphs[i].launch(stream_);
      const Event start(stream_);
      graphs[i].launch(stream_);
      seconds[i].push_back(Event(stream_).seconds_since(start));
      // Without a rest the GPU reaches its power limit, and a time depends on what ran before.
      std::this_thread::sleep_for(std::chrono::duration<double>(2 * seconds[i].back()));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : seconds) {
    std::ranges::sort(times);
    medians.push_back(times[kRounds / 2] * 1e6 / layers);
  }
  return medians;
}

}  // namespace quench::cuda
