// Convolutions and pools as lowering leaves them: at open sizes, on views, and into Concats.
#include "cuda/step_cases.h"
#include "ir/windows.h"

namespace quench::cuda {
namespace {

using enum DType;

Dim m() { return Dim::symbol("m"); }
Dim n() { return Dim::symbol("n"); }

// Padded as SAME_UPPER is, so that the pads depend on the sizes.
Value convolve(Value x, int64_t columns, int64_t stride, int64_t groups = 1) {
  Builder& b = x.builder();
  Sliding sliding = plain_sliding({3, 3});
  sliding.strides = {stride, stride};
  for (const int axis : {0, 1}) {
    const Dim size = x.dim(axis + 1);
    const Dim total = floor_div(size - 1, stride) * stride + 3 - size;
    sliding.pads[axis] = floor_div(total, 2);
    sliding.pads[axis + 2] = total - sliding.pads[axis];
  }
  const Extents shape = {9 * x.dim(3).constant() / groups, columns};
  const Tensor filters = x.dtype() == kU8 ? random_tensor(shape, 1, kI8, -127, 127)
                                          : random_tensor(shape, 1, x.dtype());
  return b.add(Conv{sliding, groups, {77, is_float(x.dtype())}}, {x, b.constant(filters)});
}

std::vector<StepCase> sliding_cases() {
  const std::vector<Bindings> sizes = {{{"m", 2}, {"n", 13}}, {{"m", 1}, {"n", 2}}};
  return {
      {"into_slabs_and_two_types",
       [](Builder& b) {
         const Value x = input(b, {m(), n(), n() + 3, 32}, kBF16);
         const Value wide = convolve(x, 32, 2);
         return graph_of({concat({{cast(wide, kBF16), cast(convolve(x, 32, 2, 32), kBF16),
                                   input(b, {m(), wide.dim(1), wide.dim(2), 3}, kBF16)}},
                                 3),
                          cast(wide, kE4M3)});
       },
       sizes, 2e-4},
      {"of_bytes_in_planes",
       [](Builder& b) {
         return graph_of({convolve(channels_last(input(b, {m(), 3, n(), n()}, kU8)), 16, 2)});
       },
       sizes},
      {"of_some_channels_upside_down",
       [](Builder& b) {
         const Value x = slice(input(b, {m(), n(), 5, 12}), {3, 2, 8});
         return graph_of({convolve(slice(x, {1, n() - 1, n(), -1}), 6, 1, 2)});
       },
       sizes},
      {"global_average",
       [](Builder& b) {
         const Value x = input(b, {m(), n(), n(), 24}, kF16);
         const Value sums = b.add(Pool{ScalarOp::kAdd, plain_sliding({n(), n()})}, {cast(x, kF32)});
         return graph_of({sums / size_value(b, n() * n(), kF32)});
       },
       sizes},
  };
}

QUENCH_CHECK_STEPS(Windows, sliding_cases());

}  // namespace
}  // namespace quench::cuda
