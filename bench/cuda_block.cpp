#include "cuda_block.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "cuda/attention.h"
#include "cuda/functors.h"
#include "cuda/rows.h"

namespace quench::cuda {
namespace {

using enum Element;

constexpr int kWidth = 768;
constexpr int kHeads = 12;
constexpr int kHeadSize = 64;
constexpr int64_t kColdBytes = 100 << 20;

// What an activation of about 1 is multiplied by when it is quantized.
double range_of(Element element) { return element == kI8 ? 30 : 1; }

}  // namespace

Block::Block(Harness& harness, const BlockShape& shape, size_t candidates,
             const std::string& kernels)
    : harness_(harness),
      shape_(shape),
      candidates_(candidates),
      kernels_(kernels),
      rows_(shape.batch * shape.tokens) {
  const double range = range_of(shape.element);
  const Address residual = random(kBF16, rows_ * kWidth, 1);
  const Address narrow = random(shape.element, rows_ * kWidth, range);
  const Address qkv = random(kBF16, rows_ * 3 * kWidth, 1);
  const Address wide = random(shape.element, rows_ * 4 * kWidth, range);
  add_norm(residual, narrow);
  add_product("qkv", 3 * kWidth, kWidth, Finish::kBias, narrow, qkv);
  add_attention(qkv, narrow);
  add_product("output", kWidth, kWidth, Finish::kResidual, narrow, residual);
  add_norm(residual, narrow);
  add_product("up", 4 * kWidth, kWidth, Finish::kGelu, narrow, wide);
  add_product("down", kWidth, 4 * kWidth, Finish::kResidual, wide, residual);
}

Address Block::random(Element element, int64_t count, double deviation) {
  return buffers_.emplace_back(harness_.random(element, round_up(count, 1024), deviation))
      .address();
}

template <class Call>
Step Block::bind(const std::vector<Candidate<Call>>& candidates,
                 const std::function<Call(int)>& call) const {
  const auto matches = [&](const auto& candidate) {
    return std::regex_search(candidate.name, kernels_);
  };
  const bool filtered = std::ranges::any_of(candidates, matches);
  Step step;
  for (const Candidate<Call>& candidate : candidates) {
    if (step.size() == candidates_ || (filtered && !matches(candidate))) continue;
    step.push_back({candidate.name, candidate.source,
                    [prepare = candidate.prepare, call](int layer, Direction direction) {
                      Call directed = call(layer);
                      directed.direction = direction;
                      return prepare(directed);
                    }});
  }
  return step;
}

void Block::add_norm(Address input, Address output) {
  const double range = range_of(shape_.element);
  const RowsParameters call = {
      rows_,
      kWidth,
      {{input, random(kF32, kWidth, range), random(kF32, kWidth, range / 8)}, {output}}};
  const auto candidates =
      rows_candidates({kWidth, layer_norm(kBF16, shape_.element)}, harness_.device().gpu(), rows_);
  steps_.push_back({"norm", bind<RowsParameters>(candidates, [=](int) { return call; }), 48});
}

void Block::add_attention(Address qkv, Address output) {
  const int tokens = shape_.tokens;
  const Attention attention = {
      .heads = kHeads,
      .key_heads = kHeads,
      .scale = 0.125f,
      .most_keys = tokens,
      .mask = shape_.masked ? std::optional(Mask{.per_query = false}) : std::nullopt,
      .epilogue = {
          {}, {{shape_.element}}, fmt::format("return sum * {:.1f}f;", range_of(shape_.element))}};
  const auto part = [&](int index) {
    return StridedHeads{qkv + 2 * index * kWidth, tokens * 3 * kWidth, kHeadSize, 3 * kWidth};
  };
  const AttentionParameters call = {.q = part(0),
                                    .k = part(1),
                                    .v = part(2),
                                    .mask = {random(kF32, rows_, 1), tokens},
                                    .batches = shape_.batch,
                                    .queries = tokens,
                                    .keys = tokens,
                                    .functor = {.outputs = {output}}};
  const auto candidates =
      attention_candidates(attention, harness_.device().gpu(), {shape_.batch, tokens, tokens});
  steps_.push_back({"attention", bind<AttentionParameters>(candidates, [=](int) { return call; }),
                    48, int64_t{2} * rows_ * tokens * kWidth});
}

void Block::add_product(std::string name, int64_t columns, int64_t depth, Finish finish,
                        Address input, Address output) {
  const Element element = shape_.element;
  const double range = range_of(element);
  const bool scaled = element != kBF16;
  const int64_t weight_bytes = columns * depth * size_of(element);
  const int layers = rows_ > 2000 ? 24 : ceil_div(kColdBytes, weight_bytes);
  const double shrink = 1 / std::sqrt(depth);
  const Address weights = random(element, layers * columns * depth, scaled ? range : shrink);

  Functor epilogue = {{{kF32, Span::kPerColumn}}, {{finish == Finish::kGelu ? element : kBF16}}};
  std::vector<Address> operands = {random(kF32, columns, 0.1)};
  std::string value = "sum + get<0>(x)";
  if (scaled) {
    epilogue.operands.push_back({kF32, Span::kPerColumn});
    operands.push_back(random(kF32, columns, shrink / range / range));
    value = "sum * get<1>(x) + get<0>(x)";
  }
  if (finish == Finish::kGelu) {
    value =
        fmt::format("fast_gelu({}){}", value, scaled ? fmt::format(" * {:.1f}f", 1.1 * range) : "");
  }
  if (finish == Finish::kResidual) {
    value += fmt::format(" + get<{}>(x)", operands.size());
    epilogue.operands.push_back({kBF16});
    operands.push_back(output);
  }
  epilogue.body = fmt::format("return {};", value);
  FunctorArguments arguments = {.outputs = {output}};
  std::ranges::copy(operands, arguments.operands);

  const Gpu& gpu = harness_.device().gpu();
  const Product product = {element, columns, depth, false, shape_.fast_fp8_sums, epilogue};
  const auto call = [=, rows = rows_](int layer) {
    return ProductCall{rows, input, 0, weights + layer * weight_bytes, arguments};
  };

  const Element sum_element = element == kI8 ? kI32 : kBF16;
  const Address sums = random(sum_element, rows_ * columns, 1);
  Functor pointwise = epilogue;
  pointwise.operands.push_back({sum_element});
  pointwise.body = fmt::format("store<0>(row, [](auto x) {{ auto sum = get<{}>(x); {} }});",
                               operands.size(), epilogue.body);
  RowsParameters pointwise_call = {rows_, static_cast<int>(columns), arguments};
  pointwise_call.functor.operands[operands.size()] = sums;
  const Step second = bind<RowsParameters>(rows_candidates({columns, pointwise}, gpu, rows_),
                                           [=](int) { return pointwise_call; });

  steps_.push_back(
      {std::move(name), bind<ProductCall>(product_candidates(product, gpu, rows_), call), layers,
       rows_ * columns * depth, BlockStep::Unfused{product, call, sum_element, sums, second[0]}});
}

}  // namespace quench::cuda
