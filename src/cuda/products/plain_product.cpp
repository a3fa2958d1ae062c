#include "cuda/products/plain_product.h"

#include <algorithm>

#include "base/checked.h"
#include "cuda/source.h"

namespace quench::cuda {
namespace {

constexpr int kThreads = 256;

DType sum_of(const PlainProduct& product) {
  if (bytes_of(product.left) >= 4) return product.left;
  return is_float(product.left) ? DType::kF32 : DType::kI32;
}

Config config_of(const PlainProduct& product) {
  return Config()
      .type("Left", product.left)
      .type("Right", product.right)
      .type("Sum", sum_of(product))
      .integer("kZeroPoint", product.zero_point);
}

// For a kernel whose blocks each make one tile.
auto prepare_tiles(const Functor& epilogue, int rows, int columns, int shared_bytes,
                   int threads = kThreads) {
  return [=](const PlainProductParameters& call) -> Launch {
    checked_size(int64_t{call.batches} * call.rows, "rows");
    const int64_t blocks =
        call.batches * ceil_div(call.rows, rows) * ceil_div(call.columns, columns);
    if (blocks > 0) check_arguments(epilogue, call.functor);
    return {.blocks = blocks,
            .threads = threads,
            .shared_bytes = shared_bytes,
            .parameters = std::make_shared<PlainProductParameters>(call)};
  };
}

PlainCandidate tiled(const PlainProduct& product, const Gpu& gpu, int tile, int run) {
  const int shared_bytes = 2 * 16 * (tile + 4) * bytes_of(sum_of(product));
  const Config config = config_of(product)
                            .integer("kTile", tile)
                            .integer("kRun", run)
                            .integer("kSharedBytes", shared_bytes);
  return {fmt::format("plain {0}x{0}", tile),
          instantiate_with_epilogue("product_plain", gpu, config, product.epilogue),
          prepare_tiles(product.epilogue, tile, tile, shared_bytes)};
}

// Whether lines can be read in runs of that length.
bool has_runs(const StridedMatrices& matrices, DType element, int run) {
  const int64_t strides = matrices.group | matrices.batch | matrices.line;
  const int64_t bytes = bytes_of(element);
  return ((strides * bytes) | static_cast<int64_t>(matrices.address)) %
             std::min<int64_t>(16, run * bytes) ==
         0;
}

}  // namespace

std::vector<PlainCandidate> plain_product_candidates(const PlainProduct& product, const Gpu& gpu,
                                                     const PlainProductParameters& like) {
  const int run = like.columns % 4 == 0 ? std::min(4, longest_run(product.epilogue)) : 1;
  std::vector candidates = {tiled(product, gpu, 64, run)};
  // A large tile's 64-bit sums would not fit in registers.
  if (bytes_of(sum_of(product)) < 8 && std::min(like.rows, like.columns) > 64) {
    const int64_t tiles = like.batches * ceil_div(like.rows, 128) * ceil_div(like.columns, 128);
    candidates.insert(tiles >= 2 * gpu.multiprocessors ? candidates.begin() : candidates.end(),
                      tiled(product, gpu, 128, run));
  }
  return candidates;
}

std::vector<PlainCandidate> skinny_product_candidates(const PlainProduct& product, const Gpu& gpu,
                                                      const PlainProductParameters& like) {
  constexpr int kMostRows = 32;
  if (like.rows > kMostRows || like.depth < 32 || like.a.depth != 1 || like.b.depth != 1) return {};
  int run = 16 / bytes_of(product.right);
  if (like.depth % run != 0 || !has_runs(like.a, product.left, run) ||
      !has_runs(like.b, product.right, run)) {
    run = 1;
  }
  const int rows = like.rows == 1 ? 1 : like.rows <= 4 ? 4 : 8;
  std::vector<PlainCandidate> candidates;
  for (const int team : {32, 128}) {
    if (team > 32 && like.depth < team * run) continue;
    const Config config = config_of(product)
                              .integer("kRows", rows)
                              .integer("kRun", run)
                              .integer("kTeam", team)
                              .integer("kThreads", kThreads);
    const bool has_few_columns = int64_t{like.batches} * like.columns < 16 * gpu.multiprocessors;
    candidates.insert(has_few_columns ? candidates.begin() : candidates.end(),
                      {fmt::format("skinny team={}", team),
                       instantiate_with_epilogue("product_skinny", gpu, config, product.epilogue),
                       prepare_tiles(product.epilogue, rows, kThreads / team, 0)});
  }
  return candidates;
}

bool has_few_even_rows(const PlainProductParameters& like, DType left, int run) {
  constexpr int kMostRows = 128;
  return like.batches == 1 && like.rows <= kMostRows && like.depth % run == 0 &&
         like.a.depth == 1 && has_runs(like.a, left, run);
}

std::array<int, 2> warps_for_few_rows(const PlainProductParameters& like, const Gpu& gpu,
                                      int if_wide) {
  const bool is_deep = like.depth > 2048 && like.columns < 16 * gpu.multiprocessors;
  const int first = is_deep ? 16 : like.columns < 32 * gpu.multiprocessors ? 8 : if_wide;
  return {like.rows > 8 ? std::max(first, 8) : first, first == 16 ? 8 : 16};
}

std::vector<PlainCandidate> stream_product_candidates(const PlainProduct& product, const Gpu& gpu,
                                                      const PlainProductParameters& like) {
  const int run = 16 / bytes_of(product.right);
  const bool has_kernel =
      product.right == DType::kI8
          ? is_half(product.left) || (product.left == DType::kU8 && product.zero_point == 0)
          : is_narrow_float(product.right) &&
                (product.left == product.right ||
                 (product.left == DType::kF16 && product.right == DType::kE4M3));
  if (!has_kernel || !has_few_even_rows(like, product.left, run) || like.b.depth != 1 ||
      !has_runs(like.b, product.right, run)) {
    return {};
  }
  const int rows = like.rows <= 8 ? 8 : 16;
  std::vector<PlainCandidate> candidates;
  for (const int warps : warps_for_few_rows(like, gpu, is_half(product.right) ? 8 : 4)) {
    const int ahead = warps * rows > 128 ? 2 : rows == 8 && is_half(product.right) ? 8 : 4;
    const Config config = config_of(product)
                              .integer("kRows", rows)
                              .integer("kThreads", 32 * warps)
                              .integer("kAhead", ahead);
    candidates.push_back(
        {fmt::format("stream warps={}", warps),
         instantiate_with_epilogue("product_stream", gpu, config, product.epilogue),
         prepare_tiles(product.epilogue, rows, 16, 0, 32 * warps)});
  }
  return candidates;
}

}  // namespace quench::cuda
