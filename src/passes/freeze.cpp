#include "passes/freeze.h"

#include "passes/affine_rules.h"
#include "passes/convolution_rules.h"
#include "passes/expose_products.h"
#include "passes/keep_batch_first.h"
#include "passes/keep_channels_last.h"
#include "passes/merge_products.h"
#include "passes/narrow_rows.h"
#include "passes/quantized/imported_quantization.h"
#include "passes/quantized/nibble_rules.h"
#include "passes/recognition/recognize.h"
#include "passes/rotation_rules.h"
#include "passes/tied_tables.h"
#include "passes/view_rules.h"
#include "passes/widen_halves.h"

namespace quench {

void freeze(Pipeline& pipeline) {
  const Rule transposes = {"merge_transposes", merge_transposes};
  pipeline.run("widen_halves", widen_halves)
      .run("open_quantization", open_quantization)
      .run("recognize", {transposes,
                         {"normalize_groups", normalize_groups},
                         {"unflatten_softmax", unflatten_softmax},
                         {"recognize_layer_norm", recognize_layer_norm},
                         {"recognize_gelu", recognize_gelu},
                         {"recognize_attention", recognize_attention}})
      .run("rotate", {{"rotate_in_one_step", rotate_in_one_step}})
      .run("keep_channels_last", keep_channels_last)
      .run("fold_into_convolutions", {{"fold_padding", fold_padding},
                                      {"fold_scale_into_conv", fold_scale_into_conv},
                                      {"merge_biases", merge_biases}})
      .run("expose_products", expose_products)
      .run("keep_batch_first", keep_batch_first)
      .run("move_views", {transposes, {"compute_before_view", compute_before_view}})
      // Before merging, which would make the last block compute every query.
      .run("narrow_rows", narrow_rows)
      .run("close_quantization", close_quantization)
      .run_consuming("merge_products", merge_products)
      .run("tie_tables", tie_tables);
}

void fold_affine(Pipeline& pipeline) {
  pipeline.run("fold_affine", {{"fold_scale_into_norm", fold_scale_into_norm},
                               {"fold_shift_into_norm", fold_shift_into_norm},
                               {"fold_norm_gain_into_weights", fold_norm_gain_into_weights},
                               {"merge_biases", merge_biases}});
}

}  // namespace quench
