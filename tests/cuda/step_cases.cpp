#include "cuda/step_cases.h"

#include <gmock/gmock.h>

#include "base/text.h"
#include "plan/store_layout.h"

namespace quench::cuda {
namespace {

constexpr std::byte kPattern{0xff};

class LoweringOnly : public Backend {
 public:
  explicit LoweringOnly(bool tf32) : tf32_(tf32) {}

  std::string machine() const override { return ""; }
  void adapt(Pipeline& pipeline) const override { adapt_graph(pipeline, typical_gpu(90), tf32_); }
  FusionOptions fusion_options() const override { return {.attention_takes_epilogue = true}; }
  Layout weight_layout(DType dtype, const Extents& shape) const override {
    return cuda::weight_layout(dtype, shape);
  }
  std::vector<quench::Candidate> candidates(
      const std::shared_ptr<const StepDefinition>& /*step*/) const override {
    return {{}};
  }

 private:
  bool tf32_;
};

Graph graph_for(const StepCase& one) {
  Builder b;
  return one.graph(b);
}

std::vector<Tensor> inputs_for(const StepCase& one, const Graph& graph, const Bindings& sizes) {
  if (!one.inputs.empty()) return one.inputs;
  std::vector<Tensor> inputs;
  for (const Node* node : graph.inputs()) {
    const Input& input = *node->as<Input>();
    double high = is_float(input.dtype) ? 1 : size_of(input.dtype) == 1 ? 128 : 4;
    const double low = input.dtype == DType::kU8 ? 0 : -high;
    if (input.dtype == DType::kU8) high = 256;
    inputs.push_back(
        random_tensor(evaluate(input.shape, sizes), node->output, input.dtype, low, high));
  }
  return inputs;
}

bool is_empty(const Step& step, const Bindings& sizes) {
  const Graph& body = *step.definition->body;
  return std::ranges::all_of(body.outputs, [&](const GraphOutput& output) {
    return product(body.type(output.value).shape).evaluate(sizes) == 0;
  });
}

// Calls `visit` with each step that has results, at each of the case's sizes.
void for_each_request(const StepCase& one, const Gpu& gpu,
                      const std::function<void(const StepRequest&)>& visit) {
  const Plan plan = gpu_plan(graph_for(one), one.tf32);
  for (const Bindings& sizes : one.sizes) {
    for (const Step& step : plan.steps) {
      if (!is_empty(step, sizes)) visit({step.definition, sizes, gpu, one.tf32});
    }
  }
}

bool has_sums(const Program& program) {
  return program.anchor || std::ranges::any_of(program.instructions, [](const Instruction& one) {
           const Op* op = std::get_if<Op>(&one.action);
           return op != nullptr && is_row_op(*op);
         });
}

// From a value to the next of its type, where that matters.
double spacing(DType dtype, double value) {
  if (dtype == DType::kBF16) return std::abs(value) * 0x1p-7;
  if (dtype == DType::kF16) return std::abs(value) * 0x1p-10 + 0x1p-24;
  return dtype == DType::kE4M3 ? std::abs(value) * 0x1p-3 + 0x1p-9 : 0;
}

testing::AssertionResult agree(const Tensor& actual, const Tensor& expected, double tolerance,
                               bool is_summed) {
  const DType dtype = expected.dtype();
  const bool is_rounded = is_summed && is_integer(dtype) && size_of(dtype) == 1;
  const std::vector<double> got = to_doubles(actual);
  const std::vector<double> wanted = to_doubles(expected);
  double least = 0.1;
  for (const double x : wanted)
    least = is_summed && std::isfinite(x) ? std::max(least, std::abs(x)) : least;
  std::vector<size_t> wrong;
  for (size_t i = 0; i < got.size(); ++i) {
    const double slack = is_float(dtype) ? tolerance * std::max(least, std::abs(wanted[i])) +
                                               spacing(dtype, wanted[i])
                                         : static_cast<double>(is_rounded);
    const bool is_near = std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= slack;
    if (!is_near && got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i])))
      wrong.push_back(i);
  }
  if (wrong.empty() && (is_float(dtype) || is_rounded || identical(actual, expected)))
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << wrong.size() << " of " << name_of(dtype) << to_string(expected.shape())
         << " are wrong: "
         << join(std::span(wrong).first(std::min<size_t>(4, wrong.size())), ", ",
                 [&](size_t i) { return fmt::format("[{}] is {} for {}", i, got[i], wanted[i]); });
}

// An output in the middle of a pattern, which must stay as it is around and between the slabs.
class GuardedOutput {
 public:
  GuardedOutput(const Device& device, const StepRequest& request, size_t output, const Tensor& like)
      : layout_(request.step->program, output, request.sizes),
        like_(like),
        start_(kGuardBytes + request.step->program.offsets[output].evaluate(request.sizes) *
                                 size_of(like.dtype())),
        buffer_(device,
                start_ +
                    layout_.offset_of(request.step->program.space.rows.evaluate(request.sizes)) +
                    kGuardBytes) {}

  Address clear(const Stream& stream) const {
    stream.fill(buffer_.address(), kPattern, buffer_.bytes());
    return buffer_.address() + start_;
  }

  Tensor take(const Stream& stream) const {
    std::vector<std::byte> bytes(buffer_.bytes());
    stream.download(bytes, buffer_.address());
    stream.synchronize();
    Tensor result(like_.dtype(), like_.shape());
    std::byte* to = result.mutable_data();
    for (const std::span<std::byte> slab : layout_.slabs_at(bytes.data() + start_)) {
      to = std::ranges::copy(slab, to).out;
      std::ranges::fill(slab, kPattern);
    }
    EXPECT_EQ(std::ranges::count(bytes, kPattern), std::ssize(bytes))
        << "it wrote beside its output";
    return result;
  }

 private:
  static constexpr size_t kGuardBytes = 4096;

  StoreLayout layout_;
  Tensor like_;
  size_t start_;
  Buffer buffer_;
};

}  // namespace

Plan gpu_plan(const Graph& graph, bool tf32) { return lower(graph, LoweringOnly(tf32)); }

Address WithSteps::upload(const Tensor& tensor) {
  const Address address =
      buffers_.emplace_back(device(), std::max<size_t>(1, tensor.byte_size())).address();
  stream().upload(address, {tensor.data(), tensor.byte_size()});
  return address;
}

Values WithSteps::take_values(Address address, DType dtype, int64_t count) const {
  std::vector<std::byte> bytes(count * size_of(dtype));
  stream().download(bytes, address);
  stream().synchronize();
  return decode(dtype, bytes);
}

bool WithSteps::run(const StepCandidate& candidate, std::span<const Address> inputs,
                    std::span<const Address> outputs, Address fault) {
  std::optional<size_t> bytes = candidate.workspace_bytes;
  if (candidate.set_up) {
    const std::string error = error_of([&] { bytes = candidate.set_up(device()); });
    if (!bytes || error.find("was not found") != std::string::npos) return false;
    EXPECT_EQ(error, "");
  }
  const Buffer workspace(device(), *bytes + 1);
  stream().fill(workspace.address(), kPattern, workspace.bytes());
  std::vector<Address> derived;
  for (const DerivedWeights& weights : candidate.derived) derived.push_back(upload(weights.make()));
  const std::vector<Kernel> kernels = load(candidate.sources);
  const auto direction =
      candidate.name.size() % 2 == 0 ? Direction::kForwards : Direction::kBackwards;
  candidate.enqueue({stream(), kernels, inputs, outputs, derived, workspace.address(),
                     upload(Tensor(DType::kU8, {kCounterBytes})), fault, direction});
  stream().synchronize();
  return true;
}

void Steps::expect_right(const StepRequest& request, std::span<const Tensor> inputs,
                         std::span<const Tensor> expected) {
  std::vector<Address> addresses;
  std::vector<GuardedOutput> outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Const>& constant = request.step->constants[i];
    addresses.push_back(upload(constant ? constant->stored : inputs[i]));
  }
  for (size_t i = 0; i < expected.size(); ++i)
    outputs.emplace_back(device(), request, i, expected[i]);
  const std::vector<StepCandidate> candidates = step_candidates(request);
  std::vector<Source> sources;
  for (const StepCandidate& one : candidates)
    std::ranges::copy(one.sources, std::back_inserter(sources));
  // Compiles them side by side.
  load(sources);
  for (const StepCandidate& candidate : candidates) {
    SCOPED_TRACE(summary_of(request.step->program) + ": " + candidate.name);
    std::vector<Address> starts;
    for (const GuardedOutput& output : outputs) starts.push_back(output.clear(stream()));
    if (!run(candidate, addresses, starts)) continue;
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(agree(outputs[i].take(stream()), expected[i], GetParam().tolerance,
                        has_sums(request.step->program)))
          << "output " << i;
    }
  }
}

TEST_P(Lowering, KeepsTheMeaningAndLeavesNoStepToTheHost) {
  const StepCase& one = GetParam();
  const Graph graph = graph_for(one);
  const std::vector<Tensor> inputs = inputs_for(one, graph, one.sizes[0]);
  EXPECT_TRUE(
      are_close(evaluate(gpu_plan(graph, one.tf32).graph, inputs), evaluate(graph, inputs)));
  for_each_request(one, typical_gpu(86), [](const StepRequest& request) {
    EXPECT_FALSE(step_candidates(request).empty()) << summary_of(request.step->program);
  });
}

TEST_P(OtherArchitecturesSteps, DefaultsCompileWithoutWarnings) {
  const int architecture = GetParam().name.size() % 2 == 0 ? 90 : 80;
  std::vector<Source> sources;
  for_each_request(GetParam(), typical_gpu(architecture), [&](const StepRequest& request) {
    if (request.sizes == GetParam().sizes[0])
      std::ranges::copy(step_candidates(request).at(0).sources, std::back_inserter(sources));
  });
  for (const Cubin& cubin : compile(sources, {.architecture = architecture})) {
    EXPECT_THAT(cubin.log, testing::Not(testing::HasSubstr("warning")));
  }
}

TEST_P(Steps, AgreeWithTheReference) {
  const StepCase& one = GetParam();
  const Plan plan = gpu_plan(graph_for(one), one.tf32);
  for (const Bindings& sizes : one.sizes) {
    const std::vector<Tensor> inputs = inputs_for(one, plan.graph, sizes);
    auto input = inputs.begin();
    auto step = plan.steps.begin();
    std::vector<Tensor> values;
    for (const Node& node : plan.graph.nodes) {
      std::vector<Tensor> operands;
      for (const ValueId operand : node.inputs) operands.push_back(values[operand]);
      if (node.as<Input>() != nullptr) operands.push_back(*input++);
      const std::vector<Tensor> results = evaluate_op(node.op, operands, sizes);
      values.insert(values.end(), results.begin(), results.end());
      if (node.as<Fused>() == nullptr) continue;
      if (!is_empty(*step, sizes))
        expect_right({step->definition, sizes, small_gpu(), one.tf32}, operands, results);
      ++step;
    }
  }
}

}  // namespace quench::cuda
