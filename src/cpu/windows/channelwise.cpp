// Depthwise convolutions and pools. They read their input where it lies, and skip the taps that
// fall in the padding.
#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "base/dtype.h"
#include "cpu/kernels.h"
#include "cpu/programs/interpreter.h"
#include "cpu/programs/simple_epilogue.h"
#include "cpu/windows/channel_loops.h"
#include "cpu/windows/patches.h"

namespace quench::cpu {
namespace {

// A task's results stay in the first-level cache until their epilogue has run.
constexpr int64_t kResultsPerTask = 4096;
constexpr int64_t kMostChannelsPerTask = 256;
constexpr int64_t kChannelUnit = 16;

// The taps of one output that are not padding.
struct TapRange {
  int64_t first;
  int64_t count;
  // How many outputs in a row, from this one on, have the same.
  int64_t repeats;
};

std::vector<TapRange> tap_ranges(const Axis& axis) {
  std::vector<TapRange> ranges(axis.outputs);
  for (int64_t i = axis.outputs - 1; i >= 0; --i) {
    const auto taps_before = [&](int64_t position) {
      return std::min(ceil_div(std::max<int64_t>(position - axis.position(i, 0), 0), axis.dilation),
                      axis.kernel);
    };
    TapRange& range = ranges[i] = {taps_before(0), taps_before(axis.size) - taps_before(0), 1};
    if (i + 1 < axis.outputs && ranges[i + 1].first == range.first &&
        ranges[i + 1].count == range.count)
      range.repeats += ranges[i + 1].repeats;
  }
  return ranges;
}

class ChannelwiseKernel : public BoundKernel {
 public:
  ChannelwiseKernel(const StepDefinition& step, const std::vector<Operation>& epilogue,
                    WindowFunction fold, const Geometry& geometry, const Bindings& bindings,
                    int64_t workers)
      : fold_(fold),
        geometry_(geometry),
        units_(ceil_div(geometry.channels, kChannelUnit)),
        channel_blocks_(std::max(ceil_div(geometry.channels, kMostChannelsPerTask),
                                 geometry.outputs() < workers ? std::min(workers, units_) : 0)),
        widest_(geometry.channels == 0 ? 1
                                       : std::min(ceil_div(units_, channel_blocks_) * kChannelUnit,
                                                  geometry.channels)),
        boxes_(geometry, kResultsPerTask / widest_, channel_blocks_ % workers == 0 ? 1 : workers),
        patches_(
            geometry, boxes_[0].count,
            geometry.channel_step == 1 ? Patches::Form::kInPlace : Patches::Form::kInterleaved),
        epilogue_(step.program, epilogue, bindings, widest_),
        simple_epilogue_(SimpleEpilogue::of(step, bindings)),
        results_offset_(epilogue_.scratch_bytes()),
        weights_offset_(results_offset_ + floats_bytes(boxes_[0].rows * widest_)),
        patches_offset_(weights_offset_),
        tasks_(std::min(boxes_.count() * channel_blocks_, workers == 1 ? 1 : 2 * workers)) {
    for (int i = 1; i < kAxes; ++i) ranges_[i - 1] = tap_ranges(geometry.axes[i]);
    if (step.program.anchor->operands.size() == 1) return;
    weights_ = {step.program.anchor->operands[1], bindings};
    patches_offset_ += floats_bytes(weights_->rows() * widest_);
  }

  size_t scratch_bytes() const override { return patches_offset_ + patches_.scratch_bytes(); }

  // A thread takes neighbouring boxes, whose windows overlap.
  void run(const Launch& launch) const override {
    launch.pool.parallel_for(tasks_, [&](int64_t task, int thread) {
      const auto [first, count] = even_part(boxes_.count() * channel_blocks_, tasks_, task);
      for (int64_t index = first; index < first + count; ++index)
        run_block(launch, index, launch.scratch[thread]);
    });
  }

 private:
  static size_t floats_bytes(int64_t count) {
    return round_up(count, kChannelUnit) * sizeof(float);
  }

  void run_block(const Launch& launch, int64_t index, std::byte* scratch) const {
    const Box box = boxes_[index / channel_blocks_];
    const auto [first_unit, units] = even_part(units_, channel_blocks_, index % channel_blocks_);
    const int64_t first = first_unit * kChannelUnit;
    const int64_t channels = std::min(units * kChannelUnit, geometry_.channels - first);
    WindowRun run = {
        .x = patches_.fetch(launch, box, scratch + patches_offset_) + first,
        .output_step = patches_.output_step(kWidth),
        .channels = channels,
        .tap_steps = {patches_.tap_step(1), patches_.tap_step(2), patches_.tap_step(3)},
        .finish = simple_epilogue_
                      ? simple_epilogue_->from(launch, box.first_row, first)
                      : Finish{{reinterpret_cast<float*>(scratch + results_offset_), channels}}};
    if (weights_) {
      const Rows weights = weights_->fetch(launch.inputs, {0, weights_->rows(), first, channels},
                                           scratch + weights_offset_);
      const int64_t step = weights.stride / int64_t{sizeof(float)};
      const int64_t line = step * geometry_.axes[3].kernel;
      run.weights = weights.row<float>(0);
      run.weight_steps = {line * geometry_.axes[2].kernel, line, step};
    }
    for (int64_t n = 0; n < box.count[0]; ++n, run.x += patches_.output_step(0))
      fold_image(box, run, n);
    if (simple_epilogue_) return;
    epilogue_.run(launch, {box.first_row, box.rows, first, channels},
                  {scratch + results_offset_, channels * int64_t{sizeof(float)}}, scratch);
  }

  // `whole` is at the first tap of the first output of the box's image n.
  void fold_image(const Box& box, const WindowRun& whole, int64_t n) const {
    WindowRun run = whole;
    run.row = n * box.count[1] * box.count[2] * box.count[3];
    std::array<int64_t, 3> at;
    for (at[0] = 0; at[0] < box.count[1]; ++at[0]) {
      for (at[1] = 0; at[1] < box.count[2]; ++at[1]) {
        for (at[2] = 0; at[2] < box.count[3]; at[2] += run.outputs) {
          run.x = whole.x;
          run.weights = whole.weights;
          for (int i = 0; i < 3; ++i) {
            const TapRange& range = ranges_[i][box.first[i + 1] + at[i]];
            run.taps[i] = range.count;
            run.x += at[i] * patches_.output_step(i + 1) + range.first * run.tap_steps[i];
            run.weights += range.first * run.weight_steps[i];
          }
          run.outputs = std::min(ranges_[2][box.first[3] + at[2]].repeats, box.count[3] - at[2]);
          fold_run(run);
          run.row += run.outputs;
        }
      }
    }
  }

  // To a pool, neighbouring outputs whose inputs are neighbours too are just more channels.
  void fold_run(const WindowRun& run) const {
    const bool is_flat = !weights_ && run.channels < kChannelUnit &&
                         run.output_step == run.channels && run.finish.out.stride == run.channels &&
                         run.finish.addend_count == 0;
    if (!is_flat) return fold_(run);
    WindowRun flat = run;
    flat.channels *= std::exchange(flat.outputs, 1);
    fold_(flat);
  }

  WindowFunction fold_;
  Geometry geometry_;
  int64_t units_;
  int64_t channel_blocks_;
  int64_t widest_;
  Boxes boxes_;
  Patches patches_;
  Interpreter epilogue_;
  std::optional<SimpleEpilogue> simple_epilogue_;
  size_t results_offset_;
  size_t weights_offset_;
  size_t patches_offset_;
  int64_t tasks_;
  std::array<std::vector<TapRange>, 3> ranges_;
  std::optional<StridedRows> weights_;
};

}  // namespace

std::vector<Candidate> channelwise_candidates(const SharedStep& step, Isa isa) {
  const Anchor& anchor = *step->program.anchor;
  const auto* pool = std::get_if<Pool>(&anchor.op);
  const Sliding& sliding = pool != nullptr ? pool->sliding : std::get<Conv>(anchor.op).sliding;
  if (sliding.kernel.size() >= kAxes) return {};
  if (pool != nullptr ? is_integer(anchor.result.dtype) : multiplies_bytes(anchor))
    return byte_channelwise_candidates(step, sliding, isa);
  const std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue || anchor.result.dtype != DType::kF32) return {};
  const ChannelLoops loops = channel_loops(isa);
  const WindowFunction fold = pool == nullptr              ? loops.convolve
                              : pool->op == ScalarOp::kAdd ? loops.sum
                                                           : loops.max;
  return {{fmt::format("{}_{}", pool != nullptr ? "pool" : "depthwise", name_of(isa)),
           [step, sliding, epilogue, fold](const Bindings& bindings, int threads) {
             const Geometry geometry = Geometry::of(*step->program.anchor, sliding, bindings);
             // Each term is a load, and takes as long as a few of a product's.
             const double work = 4 * static_cast<double>(geometry.outputs() * geometry.channels) *
                                 static_cast<double>(geometry.taps());
             return std::make_unique<ChannelwiseKernel>(*step, *epilogue, fold, geometry, bindings,
                                                        useful_threads(work, threads));
           }}};
}

}  // namespace quench::cpu
