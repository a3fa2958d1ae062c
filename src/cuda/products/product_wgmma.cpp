// Configurations of kernels/product_wgmma.cuh.
#include <algorithm>

#include "base/checked.h"
#include "cuda/products/product_kernels.h"
#include "cuda/source.h"
#include "cuda/tensor_map.h"

namespace quench::cuda {
namespace {

enum class Consumers { kOne, kTakeTurns, kShareTiles };

struct Tiling {
  int rows;
  int columns;
  Consumers consumers;
  // A cluster's blocks: side by side, one above the other, or along the depth.
  int across = 1;
  int down = 1;
  int split = 1;
  int stages = 0;
  int run = 0;

  int warpgroups() const { return consumers == Consumers::kOne ? 1 : 2; }
  int cluster() const { return across * down * split; }
  int sums_per_thread() const {
    return rows * columns / (consumers == Consumers::kShareTiles ? 256 : 128);
  }
  int stage_bytes() const { return (rows + columns) * kLineBytes; }
};

std::vector<Tiling> all_tilings() {
  using enum Consumers;
  // clang-format off
  std::vector<Tiling> tilings = {
      {128, 192, kTakeTurns},  {128, 192, kTakeTurns, 2, 1},  {128, 192, kTakeTurns, 1, 2},
      {128, 160, kTakeTurns},
      {128, 128, kTakeTurns},  {128, 128, kTakeTurns, 2, 1},  {128, 128, kTakeTurns, 1, 2},
                                                              {64, 256, kTakeTurns, 1, 2},
      {64, 192, kTakeTurns},                                  {64, 192, kTakeTurns, 1, 2},
      {64, 128, kTakeTurns},                                  {64, 128, kTakeTurns, 1, 2},
                                                              {128, 256, kShareTiles, 1, 2},
      {128, 192, kShareTiles}, {128, 192, kShareTiles, 2, 1}, {128, 192, kShareTiles, 1, 2},
      {128, 160, kShareTiles},
      {128, 128, kShareTiles}, {128, 128, kShareTiles, 2, 1},
      {128, 96, kShareTiles},  {128, 96, kShareTiles, 2, 1},
      {128, 64, kShareTiles},                                 {128, 64, kShareTiles, 1, 2},
      // For the many rows and few columns of a convolutional network's first layers.
      {256, 128, kShareTiles},                                {256, 128, kShareTiles, 1, 2},
      {256, 64, kTakeTurns},                                  {256, 64, kTakeTurns, 1, 2},
      {128, 64, kTakeTurns},                                  {128, 64, kTakeTurns, 1, 2},
      {256, 32, kTakeTurns}};
  // clang-format on
  for (const int columns : {32, 48, 64, 96, 128}) {
    for (const int split : {1, 2, 3, 4}) tilings.push_back({64, columns, kOne, 1, 1, split});
    tilings.push_back({64, columns, kOne, 4, 1});
    tilings.push_back({64, columns, kOne, 1, 2});
  }
  return tilings;
}

int64_t count_steps(const Product& product) { return ceil_div(depth_bytes(product), kLineBytes); }

// Tiles, or the groups of them that clusters take.
int64_t count_spans(const Product& product, const Tiling& tiling, int64_t rows) {
  return ceil_div(rows, tiling.rows * tiling.down) *
         ceil_div(product.columns, tiling.columns * tiling.across);
}

int shared_bytes(const Product& product, const Tiling& tiling) {
  const int inboxes = ceil_div(4, tiling.split) * ((tiling.split - 1) * tiling.columns * 64 + 32);
  return tiling.stages * (tiling.stage_bytes() + 16) + inboxes +
         4 * tiling.warpgroups() * epilogue_shared_bytes(product.epilogue, tiling.columns);
}

// Chooses the stages and the run. False if the tiling does not suit the product.
bool complete(Tiling& tiling, const Product& product, const Gpu& gpu) {
  if (tiling.sums_per_thread() * (promotes_sums(product) ? 2 : 1) > 192) return false;
  // Beside that many sums, such operands would be spilled.
  if (tiling.sums_per_thread() == 192 && operand_bytes(product.epilogue, Span::kPerColumn) >= 16 &&
      operand_bytes(product.epilogue, Span::kPerElement) >= 4) {
    return false;
  }
  if (tiling.split > count_steps(product)) return false;
  if (!stays_in_group(product.patches, product.columns, tiling.columns * tiling.across))
    return false;
  // A consumer that adds in f32 leaves the tensor cores idle, unless the other is on the same tile.
  if (promotes_sums(product) && tiling.consumers == Consumers::kTakeTurns) return false;
  tiling.run = longest_run(product.epilogue);
  // The tensor map that reorders the weights knows only whole groups of four runs.
  while (tiling.run > 2 && (product.columns % (4 * tiling.run) != 0 ||
                            tiling.columns / tiling.down % (4 * tiling.run) != 0)) {
    tiling.run /= 2;
  }
  // All of the shared memory: leaving half, for the next kernel to start in, was slower.
  const int room = gpu.shared_bytes - shared_bytes(product, tiling);
  tiling.stages = std::min(room / (tiling.stage_bytes() + 16), 16);
  return tiling.stages >= 3;
}

// The constants are a fit to an H100's times for ViT-B/16's products at batches of 1 to 64.
double estimate_cycles(const Product& product, const Tiling& tiling, const Gpu& gpu, int64_t rows) {
  // A cluster lies within one group of multiprocessors, so larger ones leave some idle.
  const int usable = tiling.cluster() > 2 ? gpu.multiprocessors * 10 / 11 : gpu.multiprocessors;
  const double waves =
      ceil_div(count_spans(product, tiling, rows), std::max(1, usable / tiling.cluster()));
  const double products = tiling.rows * tiling.columns / 32.0;
  const int lines_fetched = tiling.rows / tiling.across + tiling.columns / tiling.down;
  const double copies = 1.8 * lines_fetched + (tiling.rows + tiling.columns);
  const double step = std::max(products, copies) + 0.48 * std::min(products, copies);
  const double exchange = tiling.split > 1 ? 1400 + 2.8 * tiling.columns : 0;
  const double epilogue = 0.23 * tiling.rows * tiling.columns;
  double further_tile = epilogue;
  if (tiling.consumers == Consumers::kTakeTurns) further_tile *= 0.21;
  if (tiling.consumers == Consumers::kOne) further_tile += 3700;
  return waves * (ceil_div(count_steps(product), tiling.split) * step + exchange) + epilogue +
         (waves - 1) * further_tile + (tiling.cluster() > 1 ? 510 : 0);
}

TensorMap map_activations(const Product& product, const Tiling& tiling, const ProductCall& call) {
  const MapAxis rows = {call.rows, checked_row_bytes(product, call), tiling.rows / tiling.across};
  return product.patches
             ? map_patches(call.activations, product.element, *product.patches, rows.box)
             : map_rows(call.activations, product.element, product.depth, {rows});
}

TensorMap map_weights(const Product& product, const Tiling& tiling, Address weights) {
  const int64_t row = depth_bytes(product);
  const int box = tiling.columns / tiling.down;
  const int run = tiling.run;
  if (run == 2)
    return map_rows(weights, product.element, product.depth, {{product.columns, row, box}});
  // Within a pair, then the four lanes, then a lane's pairs: the order of column_at().
  return map_rows(weights, product.element, product.depth,
                  {{2, row, 2},
                   {4, run * row, 4},
                   {run / 2, 2 * row, run / 2},
                   {product.columns / (4 * run), 4 * run * row, box / (4 * run)}});
}

std::string name_of(const Tiling& tiling) {
  std::string name = fmt::format("wgmma {}x{}", tiling.rows, tiling.columns);
  if (tiling.consumers == Consumers::kTakeTurns) name += " turns";
  if (tiling.consumers == Consumers::kShareTiles) name += " shared";
  if (tiling.across > 1) name += fmt::format(" across={}", tiling.across);
  if (tiling.down > 1) name += fmt::format(" down={}", tiling.down);
  if (tiling.split > 1) name += fmt::format(" split={}", tiling.split);
  return name;
}

ProductCandidate candidate_for(const Product& product, const Tiling& tiling, const Gpu& gpu) {
  // Registers move between whole warpgroups, so only a lone consumer's producer is a single warp.
  const int threads = tiling.warpgroups() == 1 ? 160 : 384;
  Config config = Config()
                      .type("Element", product.element)
                      .integer("kColumns", product.columns)
                      .integer("kDepth", product.depth)
                      .flag("kPromote", promotes_sums(product))
                      .flag("kConstantWeights", product.constant_weights)
                      .integer("kTileRows", tiling.rows)
                      .integer("kTileColumns", tiling.columns)
                      .integer("kConsumers", tiling.warpgroups())
                      .flag("kTakeTurns", tiling.consumers == Consumers::kTakeTurns)
                      .integer("kAcross", tiling.across)
                      .integer("kDown", tiling.down)
                      .integer("kSplit", tiling.split)
                      .integer("kStages", tiling.stages)
                      .integer("kRun", tiling.run)
                      .integer("kThreads", threads)
                      .integer("kSharedBytes", shared_bytes(product, tiling));
  describe_activations(product.patches, product.element, config);
  const auto prepare = [=](const ProductCall& call) -> Launch {
    if (call.rows == 0) return {};
    const WgmmaProductParameters parameters = {
        .activations = map_activations(product, tiling, call),
        .weights = map_weights(product, tiling, call.weights),
        .functor = call.functor,
        .rows = static_cast<int>(call.rows),
        .direction = call.direction,
        .geometry = product.patches.value_or(Patches()).geometry};
    const int spans = checked_size(count_spans(product, tiling, call.rows), "tiles");
    const int clusters = tiling.consumers == Consumers::kOne
                             ? spans
                             : std::min(spans, gpu.multiprocessors / tiling.cluster());
    return {.blocks = int64_t{clusters} * tiling.cluster(),
            .threads = threads,
            .shared_bytes = shared_bytes(product, tiling),
            .cluster = tiling.cluster(),
            .parameters = std::make_shared<WgmmaProductParameters>(parameters)};
  };
  return {name_of(tiling),
          instantiate_with_epilogue("product_wgmma", gpu, config, product.epilogue), prepare};
}

}  // namespace

std::vector<RankedProduct> wgmma_products(const Product& product, const Gpu& gpu, int64_t rows) {
  if (!gpu.has_wgmma()) return {};
  const std::optional<Patches>& patches = product.patches;
  if (patches && !suits_wgmma(patches->geometry, patches->spatial)) return {};
  std::vector<RankedProduct> ranked;
  for (Tiling tiling : all_tilings()) {
    if (!complete(tiling, product, gpu)) continue;
    ranked.push_back(
        {candidate_for(product, tiling, gpu), estimate_cycles(product, tiling, gpu, rows)});
  }
  return ranked;
}

}  // namespace quench::cuda
