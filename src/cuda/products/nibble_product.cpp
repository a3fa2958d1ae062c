#include "cuda/products/nibble_product.h"

#include "base/checked.h"
#include "cuda/source.h"

namespace quench::cuda {
namespace {

constexpr int kPanelColumns = 16;
constexpr int kBlockRows = 32;

Config config_of(const NibbleProduct& product, int threads) {
  return Config()
      .type("Left", product.left)
      .type("Scale", product.scale)
      .integer("kDepth", product.depth)
      .integer("kGroup", product.group)
      .integer("kZeroPoint", product.zero_point.value_or(-1))
      .integer("kThreads", threads);
}

}  // namespace

std::vector<NibbleCandidate> nibble_product_candidates(const NibbleProduct& product, const Gpu& gpu,
                                                       const PlainProductParameters& like) {
  if (!has_few_even_rows(like, product.left, 8)) return {};
  const int rows = like.rows <= 8 ? 8 : 16;
  std::vector<NibbleCandidate> candidates;
  for (const int warps : warps_for_few_rows(like, gpu)) {
    const Config config = config_of(product, 32 * warps)
                              .integer("kRows", rows)
                              .integer("kAhead", product.depth > 4 * kBlockRows * warps ? 8 : 4);
    const auto prepare = [=, epilogue = product.epilogue](const NibbleProductParameters& call) {
      check_arguments(epilogue, call.product.functor);
      return Launch{.blocks = ceil_div(call.product.rows, rows) *
                              ceil_div(call.product.columns, kPanelColumns),
                    .threads = 32 * warps,
                    .parameters = std::make_shared<NibbleProductParameters>(call)};
    };
    candidates.push_back(
        {fmt::format("nibbles warps={}", warps),
         instantiate_with_epilogue("product_nibbles", gpu, config, product.epilogue), prepare});
  }
  return candidates;
}

NibbleCandidate nibble_unpacker(const NibbleProduct& product, const Gpu& gpu) {
  constexpr int kWarps = 8;
  return {"unpacked",
          instantiate_without_functor("unpack_nibbles", gpu, config_of(product, 32 * kWarps)),
          [](const NibbleProductParameters& call) {
            const int64_t warps = ceil_div(call.product.columns, kPanelColumns) *
                                  ceil_div(call.product.depth, kBlockRows);
            return Launch{.blocks = ceil_div(warps, kWarps),
                          .threads = 32 * kWarps,
                          .parameters = std::make_shared<NibbleProductParameters>(call)};
          }};
}

}  // namespace quench::cuda
