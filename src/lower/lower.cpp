#include "lower/lower.h"

#include "passes/fusion/fuse.h"
#include "passes/fusion/insert_copies.h"
#include "passes/fusion/place_pieces.h"
#include "passes/pack_weights.h"
#include "passes/quantized/absorb_quantization.h"
#include "passes/quantized/nibble_rules.h"
#include "passes/tied_tables.h"

namespace quench {

void pack_for(const Backend& backend, Pipeline& pipeline) {
  const WeightLayout layout = [&](DType dtype, const Extents& shape) {
    return backend.weight_layout(dtype, shape);
  };
  pipeline.run_consuming("pack_weights",
                         [&](Graph graph) { return pack_weights(std::move(graph), layout); });
}

Plan lower(Graph graph, const Backend& backend, const PassObserver& observer) {
  Pipeline pipeline(std::move(graph), observer);
  const auto multiply =
      backend.multiplies_nibbles_in_bytes() ? multiply_nibbles_in_bytes : multiply_nibbles;
  pipeline.run("multiply_nibbles", {{"multiply_nibbles", multiply}});
  pipeline.run("absorb_quantization", absorb_quantization);
  backend.adapt(pipeline);
  pack_for(backend, pipeline);
  pipeline
      .run("move_concats", {{"look_up_in_layout", look_up_in_layout},
                            {"compute_before_concat", compute_before_concat}})
      .run("insert_copies", insert_copies)
      .run("place_pieces", place_pieces)
      .run_logged("fuse", [&](const Graph& placed, RewriteLog* log) {
        return fuse(placed, backend.fusion_options(), log);
      });
  return make_plan(pipeline.finish(), backend);
}

}  // namespace quench
