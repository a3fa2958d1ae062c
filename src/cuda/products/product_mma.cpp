// Configurations of kernels/product_mma.cuh.
#include <algorithm>
#include <array>

#include "base/checked.h"
#include "cuda/products/product_kernels.h"
#include "cuda/source.h"

namespace quench::cuda {
namespace {

struct Tiling {
  int rows;
  int columns;
  int warp_rows;
  int warp_columns;
  int line_bytes;
  int stages;

  int warps() const { return rows / warp_rows * (columns / warp_columns); }
};

// All fit the 99 KB of the smallest GPUs, unless an epilogue has very many operands.
constexpr std::array<Tiling, 5> kTilings = {{
    {128, 128, 64, 64, 128, 3},
    {128, 128, 64, 64, 64, 4},
    {128, 64, 32, 64, 128, 3},
    {64, 64, 32, 32, 128, 4},
    {32, 32, 16, 32, 128, 8},
}};

int shared_bytes(const Product& product, const Tiling& tiling) {
  return tiling.stages * (tiling.rows + tiling.columns) * tiling.line_bytes +
         tiling.warps() * epilogue_shared_bytes(product.epilogue, tiling.warp_columns);
}

int64_t count_tiles(const Product& product, const Tiling& tiling, int64_t rows) {
  return ceil_div(rows, tiling.rows) * ceil_div(product.columns, tiling.columns);
}

// For each 128 bytes of depth: products, and the operands that they wait for.
double estimate_cycles(const Product& product, const Tiling& tiling, const Gpu& gpu, int64_t rows) {
  const double per_tile = tiling.rows * tiling.columns / 16.0 + 4 * (tiling.rows + tiling.columns);
  return per_tile * ceil_div(count_tiles(product, tiling, rows), gpu.multiprocessors);
}

ProductCandidate candidate_for(const Product& product, const Tiling& tiling, const Gpu& gpu) {
  const int threads = 32 * tiling.warps();
  Config config = Config()
                      .type("Element", product.element)
                      .integer("kColumns", product.columns)
                      .integer("kDepth", product.depth)
                      .flag("kPromote", promotes_sums(product))
                      .integer("kTileRows", tiling.rows)
                      .integer("kTileColumns", tiling.columns)
                      .integer("kWarpRows", tiling.warp_rows)
                      .integer("kWarpColumns", tiling.warp_columns)
                      .integer("kLineBytes", tiling.line_bytes)
                      .integer("kStages", tiling.stages)
                      .integer("kRun", product.columns % longest_run(product.epilogue) == 0
                                           ? longest_run(product.epilogue)
                                           : 2)
                      .integer("kThreads", threads)
                      .integer("kSharedBytes", shared_bytes(product, tiling));
  describe_activations(product.patches, product.element, config);
  const auto prepare = [=](const ProductCall& call) -> Launch {
    if (call.rows == 0) return {};
    const MmaProductParameters parameters = {
        .activations = call.activations,
        .weights = call.weights,
        .row_bytes = checked_row_bytes(product, call),
        .functor = call.functor,
        .rows = static_cast<int>(call.rows),
        .direction = call.direction,
        .geometry = product.patches.value_or(Patches()).geometry};
    return {.blocks = count_tiles(product, tiling, call.rows),
            .threads = threads,
            .shared_bytes = shared_bytes(product, tiling),
            .parameters = std::make_shared<MmaProductParameters>(parameters)};
  };
  return {fmt::format("mma {}x{} warps={} stages={}", tiling.rows, tiling.columns, tiling.warps(),
                      tiling.stages),
          instantiate_with_epilogue("product_mma", gpu, config, product.epilogue), prepare};
}

}  // namespace

std::vector<RankedProduct> mma_products(const Product& product, const Gpu& gpu, int64_t rows) {
  std::vector<RankedProduct> ranked;
  for (const Tiling& tiling : kTilings) {
    if (shared_bytes(product, tiling) > gpu.shared_bytes) continue;
    if (!stays_in_group(product.patches, product.columns, tiling.columns)) continue;
    // Widened operands, or a second set of sums, leave no room for 128 sums in a thread.
    if (product.element == DType::kE4M3 && tiling.warp_rows * tiling.warp_columns > 64 * 32)
      continue;
    ranked.push_back(
        {candidate_for(product, tiling, gpu), estimate_cycles(product, tiling, gpu, rows)});
  }
  return ranked;
}

}  // namespace quench::cuda
