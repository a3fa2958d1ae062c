#include "plan/parts.h"

#include "base/dtype.h"
#include "ir/bind.h"
#include "ir/samples.h"
#include "plan/memory_plan.h"
#include "quench/error.h"

namespace quench {
namespace {

// Each part reads all the weights again. With fewer multiply-adds for each weight than this, many
// cores with AMX would wait for memory.
constexpr double kLeastReuse = 150;
// On 16 cores, 64 parts gain ResNet-50 a fifth, as faster cores take more of them. 16 lose as much.
constexpr int64_t kFewestParts = 32;
// A smaller part gains nothing from the cache, and its steps are too short.
constexpr size_t kLeastBytes = size_t{512} << 10;
// Of the multiply-adds, the share that does not depend on the batch is repeated in each part.
constexpr double kMostRepeated = 0.02;

// A cost that is linear in the batch.
struct Cost {
  double shared = 0;
  double each = 0;

  void add(double of_one, double of_two) {
    shared += 2 * of_one - of_two;
    each += of_two - of_one;
  }
};

const std::string* batch_of(const Graph& graph) {
  if (graph.outputs.empty()) return nullptr;
  const Shape& shape = graph.type(graph.outputs[0].value).shape;
  return shape.empty() ? nullptr : shape[0].symbol_name();
}

// `parts` has the whole batch as one.
std::optional<Parts> divided(const Plan& plan, Parts parts) {
  Bindings one = parts.sizes;
  Bindings two = parts.sizes;
  one[parts.batch] = 1;
  two[parts.batch] = 2;
  Cost macs;
  Cost elements;
  for (const Step& step : plan.steps) {
    const Program& program = step.definition->program;
    const Dim count = count_macs(program);
    macs.add(static_cast<double>(count.evaluate(one)), static_cast<double>(count.evaluate(two)));
    const auto size = static_cast<double>(size_of(precision_of(program)));
    elements.add(count_bytes(program, one) / size, count_bytes(program, two) / size);
  }
  int64_t& samples = parts.sizes[parts.batch];
  const int64_t whole = samples;
  for (samples = 1; samples <= whole / kFewestParts; ++samples) {
    const double work = macs.each * static_cast<double>(samples);
    if (whole % samples != 0 || work < kLeastReuse * elements.shared ||
        macs.shared > kMostRepeated * work ||
        plan_memory(plan, plan.segments[0], parts.sizes).arena_bytes < kLeastBytes)
      continue;
    parts.count = whole / samples;
    return parts;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Parts> parts_of(const Plan& plan, const Bindings& sizes) {
  const std::string* batch = batch_of(plan.graph);
  if (plan.accelerator || plan.segments.size() > 1 || batch == nullptr ||
      sizes.at(*batch) < kFewestParts)
    return std::nullopt;
  try {
    if (plan_memory(plan, plan.segments[0], sizes).arena_bytes < kFewestParts * kLeastBytes ||
        !keeps_samples_apart(plan.graph, *batch))
      return std::nullopt;
    const std::optional<Parts> parts = divided(plan, {*batch, 1, sizes});
    if (parts) check_known(plan.graph.checks, parts->sizes);
    return parts;
  } catch (const Error&) {
    // The model refuses a batch of that size.
    return std::nullopt;
  }
}

}  // namespace quench
