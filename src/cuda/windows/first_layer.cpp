// Configurations of kernels/first_layer.cuh.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/checked.h"
#include "cuda/windows/convolution_operands.h"

namespace quench::cuda {
namespace {

constexpr int kWarps = 4;

struct Tiling {
  // Along a line.
  int outputs;
  int columns;
  int position_bytes;
  // Of one line of the window.
  int chunks;
  int patch_lines;
  int patch_line_bytes;
};

// The bounds keep the unrolled loops short, and a patch in registers on its way.
bool suits(const SlidingStep& step) {
  const Geometry& geometry = step.geometry;
  const auto is_small = [](const SlidingAxis& axis) {
    return axis.kernel.value <= 11 && axis.stride <= 4 && axis.dilation <= 4;
  };
  return suits_tensor_cores(step) && step.groups == 1 && step.spatial == 2 &&
         geometry.channels <= 4 && geometry.axes[0].dilation == 1 &&
         std::ranges::all_of(geometry.axes, is_small);
}

Tiling tiling_for(const SlidingStep& step, int outputs) {
  const SlidingAxis& across = step.geometry.axes[0];
  const SlidingAxis& down = step.geometry.axes[1];
  // Lanes read words, so each window starts on one.
  const auto position_bytes = static_cast<int>(
      round_up(step.geometry.channels * bytes_of(step.x.dtype), 4 / std::gcd(4, across.stride)));
  const auto chunks = static_cast<int>(ceil_div(across.kernel.value * position_bytes, 16));
  int columns = 16;
  while (columns < std::min(64, step.columns)) columns *= 2;
  return {.outputs = outputs,
          .columns = columns,
          .position_bytes = position_bytes,
          .chunks = chunks,
          .patch_lines = (kWarps - 1) * down.stride + (down.kernel.value - 1) * down.dilation + 1,
          .patch_line_bytes = (outputs - 1) * across.stride * position_bytes + 16 * chunks};
}

int shared_bytes(const SlidingStep& step, const Tiling& tiling, const Functor& epilogue) {
  const int64_t weight_chunks = round_up(step.geometry.axes[1].kernel.value * tiling.chunks, 2) + 1;
  return static_cast<int>(16 * tiling.columns * weight_chunks +
                          kWarps * epilogue_shared_bytes(epilogue, tiling.columns) +
                          round_up(tiling.patch_lines * tiling.patch_line_bytes, 16));
}

std::optional<StepCandidate> candidate_for(const SlidingStep& step, const Tiling& tiling) {
  const SlidingAxis* axes = step.geometry.axes;
  const int width = bytes_of(step.x.dtype);
  const ConvolutionOperands operands(
      step, {axes[0].kernel.value, tiling.position_bytes / width, 16 * tiling.chunks / width});
  const Functor& epilogue = operands.epilogue();
  const int bytes = shared_bytes(step, tiling, epilogue);
  const int patch_registers = tiling.patch_lines * tiling.patch_line_bytes / width / (32 * kWarps);
  if (bytes > step.gpu.shared_bytes || patch_registers > 128) return std::nullopt;
  const int registers = std::max(patch_registers, tiling.outputs * tiling.columns / 32);
  const int blocks_at_once =
      registers <= 64 && operand_bytes(epilogue, Span::kPerElement) == 0 ? 4 : 2;

  Config config =
      sliding_config(step)
          .integer("kChannels", step.geometry.channels)
          .integer("kColumns", step.columns)
          .integer("kStride0", axes[0].stride)
          .integer("kStride1", axes[1].stride)
          .integer("kDilation1", axes[1].dilation)
          .integer("kOutputs", tiling.outputs)
          .integer("kTileColumns", tiling.columns)
          .integer("kPositionBytes", tiling.position_bytes)
          .integer("kPatchLines", tiling.patch_lines)
          .integer("kPatchLineBytes", tiling.patch_line_bytes)
          .integer("kRun", std::clamp(longest_run(epilogue, step.columns), 2, tiling.columns / 4))
          .integer("kThreads", 32 * kWarps)
          .integer("kBlocksAtOnce", blocks_at_once)
          .integer("kSharedBytes", bytes);
  describe_kernel(step.geometry, config);
  const Divisor across = divisor_of(ceil_div(axes[0].outputs.value, tiling.outputs), "patches");
  const Divisor down = divisor_of(ceil_div(axes[1].outputs.value, kWarps), "patches");
  const int patches = step.geometry.batch * down.value * across.value;
  const int64_t tiles = ceil_div(step.columns, tiling.columns);
  const int resident = step.gpu.multiprocessors *
                       std::clamp(step.gpu.shared_bytes / (bytes + 1024), 1, blocks_at_once);
  const int64_t blocks = tiles * std::clamp<int64_t>(resident / tiles, 1, patches);
  const auto enqueue = [=](const StepCall& call) {
    const auto parameters = std::make_shared<FirstLayerParameters>(
        FirstLayerParameters{step.x.in(call), operands.weights(call), step.geometry,
                             operands.arguments(call), across, down, patches, call.direction});
    call.kernels[0].launch(call.stream, {blocks, 32 * kWarps, bytes, 1, parameters});
  };
  return StepCandidate{
      .name = fmt::format("first layer {}x{}", tiling.outputs, tiling.columns),
      .sources = {instantiate_with_epilogue("first_layer", step.gpu, config, epilogue)},
      .enqueue = enqueue,
      .derived = operands.derived()};
}

}  // namespace

std::vector<StepCandidate> first_layer_candidates(const SlidingStep& step) {
  if (!suits(step)) return {};
  std::vector<StepCandidate> candidates;
  const bool fills_the_gpu = step.rows >= 4 * 32 * kWarps * step.gpu.multiprocessors;
  for (const int outputs : fills_the_gpu ? std::array{32, 64, 16} : std::array{16, 32, 64}) {
    std::optional<StepCandidate> candidate = candidate_for(step, tiling_for(step, outputs));
    if (candidate) candidates.push_back(std::move(*candidate));
  }
  return candidates;
}

}  // namespace quench::cuda
