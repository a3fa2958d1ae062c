#include "cuda/plain_product.h"

#include <algorithm>

#include "base/checked.h"
#include "cuda/source.h"

namespace quench::cuda {
namespace {

Candidate<PlainProductParameters> candidate_for(DType element, const Functor& epilogue,
                                                const Gpu& gpu, int tile) {
  const int shared_bytes = 2 * 16 * (tile + 4) * std::max(4, bytes_of(element));
  const Config config = Config()
                            .type("Element", element)
                            .integer("kTile", tile)
                            .integer("kSharedBytes", shared_bytes);
  const auto prepare = [=](const PlainProductParameters& call) -> Launch {
    const int64_t batches = checked_size(call.batches, "batches");
    checked_size(batches * call.rows, "rows");
    checked_size(call.depth, "terms in a sum");
    const int64_t blocks =
        batches * ceil_div(call.rows, tile) * ceil_div(checked_size(call.columns, "columns"), tile);
    if (blocks > 0) check_arguments(epilogue, call.functor);
    return {.blocks = blocks,
            .threads = 256,
            .shared_bytes = shared_bytes,
            .parameters = std::make_shared<PlainProductParameters>(call)};
  };
  return {fmt::format("plain {0}x{0}", tile),
          instantiate_with_epilogue("product_plain", gpu, config, epilogue), prepare};
}

}  // namespace

std::vector<Candidate<PlainProductParameters>> plain_product_candidates(DType element,
                                                                        const Functor& epilogue,
                                                                        const Gpu& gpu,
                                                                        int64_t typical_results) {
  std::vector candidates = {candidate_for(element, epilogue, gpu, 64)};
  // A large tile's 64-bit sums would not fit in registers.
  if (bytes_of(element) < 8) {
    const bool fills_the_gpu = typical_results >= int64_t{2} * 128 * 128 * gpu.multiprocessors;
    candidates.insert(fills_the_gpu ? candidates.begin() : candidates.end(),
                      candidate_for(element, epilogue, gpu, 128));
  }
  return candidates;
}

}  // namespace quench::cuda
