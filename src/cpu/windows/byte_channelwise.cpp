// Depthwise convolutions and max pools on bytes, a line of outputs at a time.
#include <fmt/core.h>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/memory.h"
#include "cpu/kernels.h"
#include "cpu/programs/interpreter.h"
#include "cpu/windows/byte_loops.h"
#include "cpu/windows/patches.h"
#include "passes/quantized/absorb_quantization.h"

namespace quench::cpu {
namespace {

// A task's results. With several lines of them, most inputs are copied once.
constexpr int64_t kResultsPerTask = 1 << 15;
// These stay in the first-level cache until their epilogue has run.
constexpr int64_t kResultBytesPerEpilogue = 1 << 14;

struct ChannelwiseSetup {
  LineFunction fold;
  int64_t lanes;
  // What padding reads as.
  std::byte fill;
  // For ByteLine::weights.
  Tensor weights = {};
  std::vector<Operation> epilogue = {};
};

Tensor float_weights(const Tensor& bytes, int zero_point, int64_t lanes) {
  const int64_t taps = bytes.shape()[0];
  const int64_t channels = bytes.shape()[1];
  const int64_t stride = round_up(channels, lanes);
  Tensor weights(DType::kF32, {1 + taps, stride});
  float* starts = weights.mutable_elements<float>().data();
  for (int64_t t = 0; t < taps; ++t) {
    for (int64_t c = 0; c < channels; ++c) {
      const float weight = bytes.elements<int8_t>()[t * channels + c];
      starts[(1 + t) * stride + c] = weight;
      starts[c] -= static_cast<float>(zero_point) * weight;
    }
  }
  return weights;
}

class ByteChannelwise : public BoundKernel {
 public:
  ByteChannelwise(const Program& program, std::shared_ptr<const ChannelwiseSetup> setup,
                  const Geometry& geometry, const Bindings& bindings, int64_t workers)
      : setup_(std::move(setup)),
        channels_(std::max<int64_t>(geometry.channels, 1)),
        boxes_(geometry, kResultsPerTask / channels_, workers),
        patches_(geometry, boxes_[0].count, Patches::Form::kInterleaved, setup_->fill),
        epilogue_(program, setup_->epilogue, bindings, channels_) {
    const Box largest = boxes_[0];
    for (int i = 0; i < kWidth; ++i) {
      add_axis(line_offsets_, largest.count[i], patches_.output_step(i));
      add_axis(tap_lines_, geometry.axes[i].kernel, patches_.tap_step(i));
    }
    const int64_t padded = round_up(channels_, setup_->lanes);
    line_ = {.output_step = patches_.output_step(kWidth),
             .channels = geometry.channels,
             .lines = tap_lines_,
             .taps = geometry.axes[kWidth].kernel,
             .tap_step = patches_.tap_step(kWidth),
             .weights = reinterpret_cast<const float*>(setup_->weights.data()),
             .weights_stride = padded,
             .out_stride = padded * static_cast<int64_t>(size_of(program.anchor->result.dtype))};
    rows_per_epilogue_ = std::max(kResultBytesPerEpilogue / line_.out_stride, kSpareOutputs);
    results_offset_ = epilogue_.scratch_bytes();
    patches_offset_ = results_offset_ +
                      round_up((rows_per_epilogue_ + kSpareOutputs) * line_.out_stride, kAlignment);
    scratch_bytes_ = patches_offset_ + patches_.scratch_bytes() +
                     checked_multiply(kSpareOutputs, line_.output_step);
  }

  size_t scratch_bytes() const override { return scratch_bytes_; }

  void run(const Launch& launch) const override {
    if (line_.channels == 0) return;
    launch.pool.parallel_for(boxes_.count(), [&](int64_t index, int thread) {
      run_box(launch, boxes_[index], launch.scratch[thread]);
    });
  }

 private:
  void run_box(const Launch& launch, const Box& box, std::byte* scratch) const {
    const std::byte* origin = patches_.fetch_bytes(launch, box, scratch + patches_offset_);
    const Rows results = {scratch + results_offset_, line_.out_stride};
    const int64_t width = box.count[kWidth];
    const int64_t piece =
        width <= rows_per_epilogue_ ? width : rows_per_epilogue_ / kSpareOutputs * kSpareOutputs;
    ByteLine line = line_;
    Block pending = {box.first_row, 0, 0, channels_};
    for (int64_t index = 0; index < box.rows / width; ++index) {
      for (int64_t done = 0; done < width; done += line.outputs) {
        line.outputs = std::min(piece, width - done);
        if (pending.rows + line.outputs > rows_per_epilogue_) {
          epilogue_.run(launch, pending, results, scratch);
          pending = {pending.first_row + pending.rows, 0, 0, channels_};
        }
        line.x = origin + line_offsets_[index] + done * line.output_step;
        line.out = results.row(pending.rows);
        setup_->fold(line);
        pending.rows += line.outputs;
      }
    }
    epilogue_.run(launch, pending, results, scratch);
  }

  std::shared_ptr<const ChannelwiseSetup> setup_;
  int64_t channels_;
  Boxes boxes_;
  Patches patches_;
  Interpreter epilogue_;
  // From a box's first line of outputs to each, and from a window's first line of taps to each.
  std::vector<int64_t> line_offsets_ = {0};
  std::vector<int64_t> tap_lines_ = {0};
  ByteLine line_;
  int64_t rows_per_epilogue_;
  size_t results_offset_;
  size_t patches_offset_;
  size_t scratch_bytes_;
};

std::optional<ChannelwiseSetup> setup_for(const StepDefinition& step, Isa isa) {
  const Anchor& anchor = *step.program.anchor;
  const ByteLoops loops = byte_loops(isa);
  if (is_any<Pool>(anchor.op)) {
    return anchor.result.dtype == DType::kU8
               ? ChannelwiseSetup{loops.unsigned_max, kPoolLanes, std::byte{0}}
               : ChannelwiseSetup{loops.signed_max, kPoolLanes, std::byte{0x80}};
  }
  const Operand& operand = anchor.operands[1];
  const std::optional<Const>& weights = step.constants[operand.input];
  if (!weights || weights->stored.rank() != 2 ||
      to_shape(weights->stored.shape()) != operand.access.shape ||
      weights->stored.shape()[0] > kMostDepthwiseTaps) {
    return std::nullopt;
  }
  const int zero_point = zero_point_of(anchor);
  return ChannelwiseSetup{loops.convolve, loops.lanes, static_cast<std::byte>(zero_point),
                          float_weights(weights->stored, zero_point, loops.lanes)};
}

}  // namespace

std::vector<Candidate> byte_channelwise_candidates(const SharedStep& step, const Sliding& sliding,
                                                   Isa isa) {
  std::optional<ChannelwiseSetup> found = setup_for(*step, isa);
  std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!found || !epilogue) return {};
  found->epilogue = std::move(*epilogue);
  const auto setup = std::make_shared<const ChannelwiseSetup>(std::move(*found));
  const bool is_pool = is_any<Pool>(step->program.anchor->op);
  return {{fmt::format("int8_{}_{}", is_pool ? "pool" : "depthwise", name_of(isa)),
           [step, sliding, setup](const Bindings& bindings, int threads) {
             const Geometry geometry = Geometry::of(*step->program.anchor, sliding, bindings);
             const double work = 4 * static_cast<double>(geometry.outputs() * geometry.channels) *
                                 static_cast<double>(geometry.taps());
             return std::make_unique<ByteChannelwise>(step->program, setup, geometry, bindings,
                                                      useful_threads(work, threads));
           }}};
}

}  // namespace quench::cpu
