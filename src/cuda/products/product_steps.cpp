// Which kernels compete for a MatMul.
#include "cuda/products/product_steps.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "cuda/generate.h"
#include "cuda/libraries/cublas.h"
#include "cuda/products/plain_product.h"
#include "cuda/products/product.h"
#include "cuda/steps.h"

namespace quench::cuda {
namespace {

using Steps = std::vector<StepCandidate>;

constexpr size_t kMostOfFirstFamily = 9;
// From this many multiply-adds on, the library is worth loading where we have only the plain
// kernel.
constexpr double kLargeProduct = 1 << 24;
// Up to here, reading the weights takes longer than multiplying them without tensor cores.
constexpr int kFewRows = 8;
// Up to here, widening weights in each tile of rows takes less than a pass over them.
constexpr int kSomeRows = 32;
// Up to here, one tile of the streaming kernel has all rows.
constexpr int kStreamedRows = 16;

bool is_aligned(int64_t bytes) { return bytes % 16 == 0; }

bool suits_tensor_cores(const Matrices& matrices) {
  const PlainProductParameters& shape = matrices.shape;
  const DType weights = matrices.a_dtype == DType::kU8 ? DType::kI8 : matrices.a_dtype;
  const bool has_even_rows =
      shape.rows == 1 ||
      (shape.a.line > 0 && is_aligned(shape.a.line * bytes_of(matrices.a_dtype)));
  return matrices.is_static && matrices.b_dtype == weights && matrices.zero_point == 0 &&
         shape.batches == 1 && has_even_rows && shape.a.depth == 1 && shape.b.depth == 1 &&
         shape.b.line == shape.depth && is_aligned(shape.a.address | shape.b.address);
}

Steps tensor_core_steps(const StepRequest& request, const Matrices& matrices,
                        const Generated& epilogue) {
  if (!suits_tensor_cores(matrices)) return {};
  const Product product = {.element = matrices.a_dtype,
                           .columns = matrices.shape.columns,
                           .depth = matrices.shape.depth,
                           .tf32 = request.tf32,
                           .fast_fp8_sums = matrices.shape.depth <= kLongestFastSum,
                           .epilogue = epilogue.functor,
                           .constant_weights = matrices.b_is_constant};
  const auto call_of = [matrices, epilogue](const StepCall& call) {
    const PlainProductParameters at = matrices.in(call);
    return ProductCall{at.rows,
                       at.a.address,
                       at.rows == 1 ? 0 : at.a.line,
                       at.b.address,
                       epilogue.arguments(call),
                       call.direction};
  };
  Steps steps;
  for (ProductCandidate& candidate :
       product_candidates(product, request.gpu, matrices.shape.rows)) {
    // One mma.sync kernel follows those of wgmma, unless it would have to widen FP8.
    const bool is_rival = steps.size() == kMostOfFirstFamily && candidate.name.starts_with("mma") &&
                          product.element != DType::kE4M3;
    if (steps.size() < kMostOfFirstFamily || is_rival)
      steps.push_back(as_step(std::move(candidate), call_of));
  }
  return steps;
}

Steps plain_steps(const StepRequest& request, const Matrices& matrices, const Generated& epilogue,
                  decltype(plain_product_candidates) family) {
  const PlainProduct product = {matrices.a_dtype, matrices.b_dtype, matrices.zero_point,
                                epilogue.functor};
  Steps steps;
  for (PlainCandidate& candidate : family(product, request.gpu, matrices.shape)) {
    steps.push_back(as_step(std::move(candidate), [matrices, epilogue](const StepCall& call) {
      PlainProductParameters parameters = matrices.in(call);
      parameters.functor = epilogue.arguments(call);
      return parameters;
    }));
  }
  return steps;
}

// Without a `finish`, the sums are the step's output.
StepCandidate cublas_step(const CublasOptions& options, const Matrices& matrices, int algorithm,
                          const StepCandidate& finish) {
  const PlainProductParameters& shape = matrices.shape;
  const int64_t sums = int64_t{shape.batches} * shape.rows * shape.columns;
  const size_t sum_bytes =
      finish.enqueue ? round_up(sums * std::max(4, bytes_of(options.element)), 256) : 0;
  const auto product = std::make_shared<std::optional<CublasProduct>>();
  return {.name = fmt::format("cublas {}", algorithm),
          .sources = finish.sources,
          .enqueue =
              [=, finish = finish.enqueue](const StepCall& call) {
                const PlainProductParameters at = matrices.in(call);
                product->value().launch(
                    call.stream, algorithm,
                    {at.a.address, at.b.address, finish ? call.workspace : call.outputs[0],
                     call.workspace + sum_bytes});
                if (finish) finish(call);
              },
          .set_up = [=](const Device& device) -> std::optional<size_t> {
            if (product->emplace(device, options, matrices.shape).algorithms() <= algorithm)
              return std::nullopt;
            return sum_bytes + CublasProduct::kWorkspaceBytes;
          }};
}

// The library has no products of u8 with i8.
Steps cublas_steps(const StepRequest& request, const Matrices& matrices, int algorithms) {
  const PlainProductParameters& shape = matrices.shape;
  if (matrices.a_dtype != matrices.b_dtype || !is_float(matrices.a_dtype) || shape.depth == 0 ||
      shape.batches != shape.group_size) {
    return {};
  }
  const Program& program = request.step->program;
  const DType sums = matrices.a_dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  StepCandidate finish;
  if (program.instructions.size() > 1 || program.anchor->result.dtype != sums || program.slabs[0] ||
      program.offsets[0] != 0) {
    const std::optional<Generated> generated = generate_elementwise(request, sums);
    if (!generated) return {};
    finish = as_step(elementwise_candidates(*generated, request.gpu)[0], *generated);
  }
  const CublasOptions options = {matrices.a_dtype, request.tf32, shape.depth <= kLongestFastSum};
  Steps steps;
  for (int i = 0; i < algorithms; ++i) steps.push_back(cublas_step(options, matrices, i, finish));
  return steps;
}

StepCandidate weight_widener(const Matrices& matrices, const Gpu& gpu) {
  const int64_t count = int64_t{matrices.shape.columns} * matrices.shape.depth;
  const Rows weights = {
      .rows = 1,
      .columns = count,
      .functor = {{{matrices.b_dtype}}, {{matrices.a_dtype}}, "return f32(get<0>(x));"},
      .has_fixed_columns = false,
      .is_flat = true};
  RowsCandidate widen = elementwise_candidates(weights, gpu)[0];
  widen.name = "widened";
  return as_step(std::move(widen), [count, input = matrices.b_input](const StepCall& call) {
    return RowsParameters{1, count, {{call.inputs[input]}, {call.workspace}}};
  });
}

// The kernels that take both operands in one type: ours for tensor cores, then the library's.
struct Matched {
  Steps ours;
  Steps library;
  bool widens_weights = false;
};

Matched matched_steps(const StepRequest& request, const Matrices& matrices,
                      const Generated& epilogue) {
  const bool widens =
      matrices.b_is_packed && bytes_of(matrices.b_dtype) < bytes_of(matrices.a_dtype);
  const Matrices wide = widens ? widened(matrices) : matrices;
  Matched matched = {.ours = tensor_core_steps(request, wide, epilogue), .widens_weights = widens};
  matched.library = cublas_steps(request, wide, matched.ours.empty() ? 3 : 1);
  if (!widens) return matched;
  const StepCandidate widener = weight_widener(matrices, request.gpu);
  for (Steps* steps : {&matched.ours, &matched.library}) {
    for (StepCandidate& step : *steps) take_weights_from(widener, matrices, step);
  }
  return matched;
}

Steps joined(std::initializer_list<Steps*> lists) {
  Steps steps;
  for (Steps* list : lists) std::ranges::move(*list, std::back_inserter(steps));
  return steps;
}

}  // namespace

Matrices widened(Matrices matrices) {
  matrices.b_dtype = matrices.a_dtype;
  matrices.b_is_constant = false;
  matrices.b_is_packed = false;
  return matrices;
}

void take_weights_from(const StepCandidate& maker, const Matrices& matrices, StepCandidate& step) {
  const size_t bytes = round_up(
      int64_t{matrices.shape.columns} * matrices.shape.depth * bytes_of(matrices.a_dtype), 256);
  step.name = maker.name + " " + step.name;
  step.sources.push_back(maker.sources[0]);
  step.workspace_bytes += bytes;
  step.enqueue = [=, make = maker.enqueue, multiply = step.enqueue](const StepCall& call) {
    StepCall part = call;
    part.kernels = call.kernels.last(1);
    make(part);
    std::vector<Address> inputs(call.inputs.begin(), call.inputs.end());
    inputs[matrices.b_input] = call.workspace;
    part.kernels = call.kernels;
    part.inputs = inputs;
    part.workspace += bytes;
    multiply(part);
  };
  if (!step.set_up) return;
  step.set_up = [bytes, set_up = step.set_up](const Device& device) {
    const std::optional<size_t> needed = set_up(device);
    return needed ? std::optional(*needed + bytes) : std::nullopt;
  };
}

std::vector<StepCandidate> product_steps(const StepRequest& request, const Matrices& matrices,
                                         const Generated& epilogue) {
  const PlainProductParameters& shape = matrices.shape;
  if (shape.batches > 1 && matrices.b_is_packed) {
    Steps along_axes = sliding_steps(request);
    if (!along_axes.empty()) return along_axes;
  }
  auto [ours, library, widens_weights] = matched_steps(request, matrices, epilogue);
  Steps stream = matrices.b_is_constant && (widens_weights || shape.rows <= kStreamedRows)
                     ? plain_steps(request, matrices, epilogue, stream_product_candidates)
                     : Steps();
  if (!stream.empty()) {
    if (!widens_weights) return joined({&stream, &ours, &library});
    return shape.rows <= kSomeRows ? joined({&stream, &ours}) : joined({&ours, &stream, &library});
  }
  Steps skinny = plain_steps(request, matrices, epilogue, skinny_product_candidates);
  const bool has_few_rows = shape.rows <= kFewRows && !skinny.empty();
  if (!ours.empty()) {
    if (!has_few_rows) return joined({&ours, &library});
    return widens_weights ? joined({&skinny, &ours, &library}) : joined({&ours, &skinny, &library});
  }
  Steps plain = plain_steps(request, matrices, epilogue, plain_product_candidates);
  const bool is_large =
      1.0 * shape.batches * shape.rows * shape.columns * shape.depth >= kLargeProduct;
  return is_large && !has_few_rows ? joined({&library, &skinny, &plain})
                                   : joined({&skinny, &plain, &library});
}

std::vector<StepCandidate> product_steps(const StepRequest& request) {
  const std::optional<Matrices> matrices = matrices_of(request);
  const std::optional<Generated> epilogue = generate_epilogue(request);
  return matrices && epilogue ? product_steps(request, *matrices, *epilogue) : Steps();
}

}  // namespace quench::cuda
