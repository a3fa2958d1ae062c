// The kernels for 4-bit weights, narrow caches and ragged batches, against the reference evaluator.
#include <gmock/gmock.h>

#include "cpu/draw.h"
#include "cpu/reference_results.h"

namespace quench {
namespace {

Tensor vector_of(const Extents& values) {
  return integer_tensor_of(DType::kI64, {std::ssize(values)}, values);
}

TEST(GroupedProduct, TakesAnyRowsGroupsScalesAndZeroPoints) {
  for_each_draw(40, [](Builder& b, Draw& draw) {
    const int64_t rows = draw.among({0, 1, 2, 3, 5, 50, 99});
    const int64_t depth = draw.among({1, 32, 70, 96, 256});
    const int64_t columns = draw.among({1, 16, 17, 150});
    const int64_t group = draw.among({32, 64, 128});
    const Extents groups = {(depth + group - 1) / group, columns};
    const Tensor scales =
        random_tensor(groups, 2, draw.among({0, 1}) == 1 ? DType::kF16 : DType::kF32);
    const Value zero_points = draw.among({0, 1}) == 1
                                  ? b.constant(random_tensor(groups, 3, DType::kU8, 0, 15.9))
                                  : broadcast_to(b.scalar(DType::kU8, 8), to_shape(groups));
    const Value weights =
        b.add(Dequantize{{group, 1}},
              {b.constant(random_tensor({depth, columns}, 1, DType::kU8, 0, 15.9)),
               b.constant(cast(scales, DType::kF32)), zero_points});
    Value x =
        draw.among({0, 1}) == 1 ? input(b, {rows, depth}) : swap_last_axes(input(b, {depth, rows}));
    if (depth % GroupedMatMul::kBlock == 0 && draw.among({0, 1, 1}) == 1) x = rounded_by_blocks(x);
    const Graph graph = graph_of({matmul(x, weights) + input(b, {rows, columns})});
    EXPECT_EQ(plan_of(graph, cpu::Isa::kScalar).steps.size(), 1);
    expect_reference_results(graph, random_inputs(graph), 1e-4);
  });
}

TEST(AttentionKernel, ReadsNarrowKeysAndValuesThatLieTokenByToken) {
  for_each_draw(24, [](Builder& b, Draw& draw) {
    const DType dtype = std::array{DType::kF16, DType::kBF16, DType::kE4M3}[draw.among({0, 1, 2})];
    const int64_t keys = draw.among({1, 17, 530});
    const auto cached = [&](int64_t width) {
      return move_axis(input(b, {keys, 2, 2, width}, dtype), 0, 2);
    };
    const Value q = input(b, {2, 4, draw.among({1, 2, 9}), 12});
    expect_reference_results(
        graph_of({b.add(Attention{0.4}, {q, cached(12), cached(draw.among({5, 40}))})}));
  });
}

TEST(RaggedKernel, KeepsSequencesApartWithAnyMasks) {
  for_each_draw(24, [](Builder& b, Draw& draw) {
    const int64_t longest = draw.among({9, 60});
    Extents offsets = {0};
    Extents positions;
    for (int sequence = 0; sequence < 3; ++sequence) {
      const int64_t step = draw.among({1, 1, 2});
      for (int64_t i = draw.among({0, 0, 3, longest}); i < longest; i += step)
        positions.push_back(i);
      offsets.push_back(std::ssize(positions));
    }
    const int64_t tokens = offsets.back();
    const auto heads = [&](int64_t count, int64_t width) {
      return transpose(input(b, {1, tokens, count, width}), {0, 2, 1, 3});
    };
    std::vector<Value> operands = {heads(4, 8), heads(2, 8), heads(2, 20),
                                   b.constant(vector_of(offsets))};
    const int64_t masks = draw.among({0, 0, 1, 2});
    if (masks > 0) operands.push_back(b.constant(vector_of(positions)));
    if (masks > 1)
      operands.push_back(broadcast_to(input(b, {4, longest, longest}), {3, 4, longest, longest}));
    if (masks > 0)
      operands.push_back(broadcast_to(input(b, {3, 1, 1, longest}), {3, 4, longest, longest}));
    const RaggedAttention op = {{0.3}, masks == 0 && draw.among({0, 1}) == 1};
    expect_reference_results(graph_of({b.add(op, operands)}));
  });
}

}  // namespace
}  // namespace quench
