// The GPU's kernels on the steps of ViT-B/16 and BERT-base: each alone beside cuBLASLt, and then
// twelve whole blocks. docs/cuda.md has the method.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <sstream>

#include "base/stopwatch.h"
#include "cuda/cublas.h"
#include "cuda/nvrtc.h"
#include "cuda_block.h"

namespace quench::cuda {
namespace {

constexpr const char* kUsage = R"(usage: quench_cuda_bench [options]
  --only REGEX      cases such as "vit/64/e4m3": vit or bert, a batch, and bf16, e4m3, i8 or
                    e4m3-precise; and "large"
  --batches LIST    the batch sizes (1,64)
  --alone           only the steps, not the whole blocks
  --candidates N    how many to time for each step (6)
  --kernels REGEX   only candidates so named, such as ^mma, for the steps that have any
  --each            print every candidate's time)";

struct Options {
  std::string only;
  size_t candidates = 6;
  std::string kernels;
  std::vector<int> batches = {1, 64};
  bool alone = false;
  bool each = false;
};

using Launches = std::vector<std::function<void(int)>>;

size_t index_of_least(std::span<const double> times) {
  return std::ranges::min_element(times) - times.begin();
}

void print_each(const Harness& harness, const Step& variants, std::span<const double> times) {
  for (size_t i = 0; i < variants.size(); ++i) {
    fmt::print("      {:8.2f}  {}{}\n", times[i], variants[i].name,
               harness.warnings(variants[i]).empty() ? "" : " (spills)");
  }
}

// cuBLASLt's algorithms, each without and then with the epilogue's kernel after it.
void add_library(Launches& launches, const Harness& harness, const BlockStep::Unfused& unfused,
                 const Buffer& workspace) {
  const CublasProduct library(harness.device(), unfused.product, unfused.call(0).rows,
                              unfused.sum_element);
  for (int algorithm = 0; algorithm < library.algorithms(); ++algorithm) {
    for (const bool finish : {false, true}) {
      launches.emplace_back([&, library, algorithm, finish](int layer) {
        const ProductCall call = unfused.call(layer);
        library.launch(harness.stream(), algorithm,
                       {call.activations, call.weights, unfused.sums, workspace.address()});
        if (finish && unfused.epilogue) harness.launch(*unfused.epilogue, layer);
      });
    }
  }
}

void time_alone(const Harness& harness, const BlockStep& step, const Options& options) {
  const Buffer workspace(harness.device(), CublasProduct::kWorkspaceBytes);
  Launches launches;
  for (const Variant& variant : step.variants) {
    launches.emplace_back([&](int layer) { harness.launch(variant, layer); });
  }
  if (step.unfused) add_library(launches, harness, *step.unfused, workspace);
  const std::vector<double> times = harness.time(launches, step.layers);

  const size_t ours = step.variants.size();
  const size_t best = index_of_least(std::span(times).first(ours));
  const auto least_of_library = [&](size_t first) {
    double least = HUGE_VAL;
    for (size_t i = first; i < times.size(); i += 2) least = std::min(least, times[i]);
    return first < times.size() ? fmt::format("{:.2f}", least) : "";
  };
  fmt::print("  {:18}{:9.2f}{:9.2f}{:7.0f}{:>10}{:>11}  {}\n", step.name, times[0], times[best],
             2e-6 * static_cast<double>(step.macs) / times[best], least_of_library(ours),
             step.unfused && step.unfused->epilogue ? least_of_library(ours + 1) : "",
             step.variants[best].name);
  if (options.each) print_each(harness, step.variants, times);
}

// Chooses each step's variant in turn, by the time of all twelve blocks.
void time_together(const Harness& harness, const std::vector<BlockStep>& steps,
                   const Options& options) {
  const auto block_of = [&](const std::vector<size_t>& choices, bool alternate = true) {
    return [&, choices, alternate](int layer) {
      for (size_t i = 0; i < steps.size(); ++i) {
        const bool odd = (layer * steps.size() + i) % 2 == 1 && alternate;
        harness.launch(steps[i].variants[choices[i]], layer,
                       odd ? Direction::kBackwards : Direction::kForwards);
      }
    };
  };
  const std::vector<size_t> defaults(steps.size(), 0);
  std::vector<size_t> choices = defaults;
  for (size_t i = 0; i < steps.size(); ++i) {
    Launches launches;
    for (choices[i] = 0; choices[i] < steps[i].variants.size(); ++choices[i]) {
      launches.emplace_back(block_of(choices));
    }
    const std::vector<double> times = harness.time(launches, Block::kLayers);
    choices[i] = index_of_least(times);
    if (!options.each) continue;
    fmt::print("  one block, by its {}\n", steps[i].name);
    print_each(harness, steps[i].variants, times);
  }
  const std::vector<double> times = harness.time(
      {block_of(defaults), block_of(choices), block_of(choices, false)}, Block::kLayers);
  fmt::print("  {:18}{:9.0f}{:9.0f}  ({:.0f} with every kernel going forwards)\n", "12 blocks",
             Block::kLayers * times[0], Block::kLayers * times[1], Block::kLayers * times[2]);
}

std::vector<std::pair<std::string, Block>> make_blocks(Harness& harness, const Options& options) {
  using enum Element;
  std::vector<std::pair<std::string, Block>> blocks;
  for (const auto& [element, fast] :
       {std::pair(kBF16, true), {kE4M3, true}, {kE4M3, false}, {kI8, true}}) {
    for (const int batch : options.batches) {
      for (const bool bert : {false, true}) {
        std::string name = fmt::format("{}/{}/{}{}", bert ? "bert" : "vit", batch, name_of(element),
                                       fast ? "" : "-precise");
        if (!std::regex_search(name, std::regex(options.only))) continue;
        blocks.emplace_back(std::move(name),
                            Block(harness, {element, batch, bert ? 128 : 197, bert, fast},
                                  options.candidates, options.kernels));
      }
    }
  }
  return blocks;
}

void run(const Options& options) {
  Harness harness;
  const auto blocks = make_blocks(harness, options);
  std::vector<BlockStep> large;
  if (std::regex_search("large", std::regex(options.only)))
    large = large_steps(harness, options.candidates);

  std::vector<Step> variants;
  for (const BlockStep& step : large) variants.push_back(step.variants);
  for (const auto& [name, block] : blocks) {
    for (const BlockStep& step : block.steps()) {
      variants.push_back(step.variants);
      if (step.unfused) variants.push_back({*step.unfused->epilogue});
    }
  }
  const Stopwatch stopwatch;
  const size_t kernels = harness.load(variants);
  fmt::print(
      "{}, driver for CUDA {}, NVRTC {}; {} kernels ready in {:.1f} s; times in microseconds\n",
      harness.device().name(), *driver_version(), nvrtc_version(), kernels, stopwatch.seconds());

  const auto print_steps = [&](std::string_view name, std::span<const BlockStep> steps) {
    fmt::print("\n{:22}default     best  TOP/s  cuBLASLt  +epilogue\n", name);
    for (const BlockStep& step : steps) time_alone(harness, step, options);
  };
  for (const auto& [name, block] : blocks) {
    // The two norms are alike.
    print_steps(name, std::span(block.steps()).subspan(1));
    if (!options.alone) time_together(harness, block.steps(), options);
    std::fflush(stdout);
  }
  if (!large.empty()) print_steps("large", large);
}

std::optional<Options> parse(const std::vector<std::string>& arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool has_value = i + 1 < arguments.size();
    if (arguments[i] == "--each") {
      options.each = true;
    } else if (arguments[i] == "--alone") {
      options.alone = true;
    } else if (arguments[i] == "--batches" && has_value) {
      options.batches.clear();
      std::istringstream list(arguments[++i]);
      for (int batch = 0; list >> batch; list.ignore()) options.batches.push_back(batch);
    } else if (arguments[i] == "--only" && has_value) {
      options.only = arguments[++i];
    } else if (arguments[i] == "--kernels" && has_value) {
      options.kernels = arguments[++i];
    } else if (arguments[i] == "--candidates" && has_value) {
      options.candidates = std::strtoul(arguments[++i].c_str(), nullptr, 10);
    } else {
      return std::nullopt;
    }
  }
  const bool sensible = options.candidates > 0 && !options.batches.empty() &&
                        std::ranges::min(options.batches) > 0 &&
                        std::ranges::max(options.batches) <= 1024;
  return sensible ? std::optional(options) : std::nullopt;
}

}  // namespace
}  // namespace quench::cuda

int main(int count, char** arguments) {
  const auto options = quench::cuda::parse({arguments + 1, arguments + count});
  if (!options) {
    fmt::print(stderr, "{}\n", quench::cuda::kUsage);
    return 2;
  }
  try {
    quench::cuda::run(*options);
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
