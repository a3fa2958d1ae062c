#include "quench/export.h"

#include "api/model_state.h"
#include "lower/target.h"
#include "onnx/export/export.h"
#include "passes/pipeline.h"
#include "passes/quantized/nibble_rules.h"
#include "quench/sources.h"

namespace quench {

ExportReport export_onnx(const Model& model, const std::filesystem::path& path,
                         const ExportOptions& options) {
  refuse_to_replace(model.state().sources, path);
  const ModelFile& file = model.state().file;
  const bool lacks_dot_products = target_named(file.target).chain_bounded;
  Pipeline pipeline(file.graph);
  if (options.matmul_nbits)
    pipeline.run("multiply_nibbles", {{"multiply_nibbles", multiply_nibbles_in_bytes}});
  return onnx::write_model(
      onnx::draft_model(pipeline.graph(), lacks_dot_products), path, options,
      [&](const std::filesystem::path& data) { refuse_to_replace(model.state().sources, data); });
}

}  // namespace quench
