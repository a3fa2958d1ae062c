#include "api/ceilings.h"

#include <numeric>

#include "api/precision.h"
#include "base/dtype.h"
#include "cpu/ceilings.h"
#include "ir/compose.h"
#include "lower/lower.h"
#include "lower/target.h"
#include "plan/recording.h"
#include "quant/insert.h"
#include "quant/policy.h"
#include "runtime/sample_inputs.h"
#include "tune/timing_lock.h"

namespace quench {
namespace {

// Large enough to fill a GPU, and to pass its cache.
constexpr int64_t kSide = 4096;
constexpr size_t kCopiedBytes = 256 << 20;

double cpu_gmacs(ThreadPool& pool, const std::string& arithmetic) {
  const DType operands = arithmetic == "int8"   ? DType::kI8
                         : arithmetic == "bf16" ? DType::kBF16
                                                : DType::kF32;
  std::vector<double> rates(pool.threads());
  pool.parallel_for(pool.threads(), [&](int64_t task, int /*thread*/) {
    rates[task] = cpu::ceiling_gmacs(cpu::best_isa(), operands);
  });
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

Graph square_product(const std::string& arithmetic) {
  Builder b;
  const Value x = b.add(Input{"x", DType::kF32, {kSide, kSide}});
  const Value weights = b.constant(sample_inputs(b.graph(), {})[0]);
  b.output("y", matmul(x, weights));
  Graph graph = b.finish();
  const Scheme* scheme = std::ranges::find(kSchemes, arithmetic, &Scheme::name);
  if (scheme == std::end(kSchemes)) return graph;
  Quantization quantization = {find_layers(graph)};
  apply_policy(graph, {*scheme}, quantization.layers);
  round_layers(graph, nullptr, {}, quantization);
  return insert_quantization(graph, quantization);
}

// That of quench's own kernel on a large product.
double device_gmacs(const Model& model, const std::string& arithmetic) {
  const bool is_8_bit = arithmetic == "int8" || arithmetic == "fp8";
  const std::string precision = is_8_bit ? "bf16" : arithmetic;
  Pipeline pipeline(square_product(arithmetic));
  apply_precision(pipeline, precision, Narrowing::kAll);
  const std::vector<Tensor> inputs = sample_inputs(pipeline.graph(), {});
  const Plan plan = lower(pipeline.finish(), *backend_for({}, model.device(), precision));
  const Choices untuned;
  Runner runner(plan, untuned, 0);
  const TimingLock lock;
  for (const StepEvent& event :
       record(runner, DeviceTiming::kRepeated, [&] { runner.run(inputs); }).events) {
    if (event.step->definition->program.anchor && event.time.seconds() > 0)
      return static_cast<double>(kSide * kSide * kSide) / event.time.seconds() / 1e9;
  }
  return 0;
}

double device_gigabytes_per_second(Accelerator& device) {
  const std::unique_ptr<Queue> queue = device.open();
  const std::shared_ptr<std::byte> memory = queue->allocate(2 * kCopiedBytes);
  const TimingLock lock;
  const double seconds = std::ranges::min(queue->time(
      3, [&] { queue->copy(memory.get(), memory.get() + kCopiedBytes, kCopiedBytes); }));
  return seconds > 0 ? 2 * kCopiedBytes / seconds / 1e9 : 0;
}

}  // namespace

std::string arithmetic_of(const Model& model, const Step& step) {
  const Program& program = step.definition->program;
  if (count_macs(program) == 0) return {};
  const DType dtype = program.anchor.value().operands[0].dtype;
  if (dtype == DType::kU8 || dtype == DType::kI8) return "int8";
  if (!is_float(dtype) || dtype == DType::kF64) return {};
  if (!model.state().plan.accelerator)
    return dtype == DType::kBF16 && cpu::has_pairs(cpu::best_isa()) ? "bf16" : "f32";
  if (dtype == DType::kE4M3) return "fp8";
  const bool is_tf32 = dtype == DType::kF32 && model.state().file.precision == "tf32";
  return is_tf32 ? "tf32" : std::string(name_of(dtype));
}

Ceilings measure_ceilings(const Model& model, const std::set<std::string>& arithmetics,
                          int threads) {
  Accelerator* device = model.state().plan.accelerator.get();
  ThreadPool pool(threads);
  Ceilings ceilings = {{},
                       device != nullptr ? device_gigabytes_per_second(*device)
                                         : cpu::memory_gigabytes_per_second(pool)};
  for (const std::string& arithmetic : arithmetics) {
    if (arithmetic.empty() || (device != nullptr && !device->compiler_obstacle().empty())) continue;
    const double rate =
        device != nullptr ? device_gmacs(model, arithmetic) : cpu_gmacs(pool, arithmetic);
    if (rate > 0) ceilings.gmacs_per_second[arithmetic] = rate;
  }
  return ceilings;
}

}  // namespace quench
