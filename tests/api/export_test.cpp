// tests/cli/test_export.py has the rest.
#include "quench/export.h"

#include <gtest/gtest.h>

#include "api/model_state.h"
#include "quench/compile.h"
#include "support/running.h"
#include "support/temporary_folder.h"

namespace quench {
namespace {

TEST(Export, KeepsTheWeightsOfALargeModelBesideIt) {
  Builder b;
  const Value hidden = matmul(input(b, {3, 37}), weights(b, {37, 41}));
  const Graph graph = graph_of({matmul(hidden, weights(b, {41, 29}))});
  const std::unique_ptr<Backend> backend = cpu::make_backend(cpu::best_isa());
  const Model model = make_model({graph, "cpu:avx2", "none", {}}, lower(graph, *backend));
  const TemporaryFolder folder;
  EXPECT_TRUE(export_onnx(model, folder / "whole.onnx").data_file.empty());

  const ExportReport report = export_onnx(model, folder / "split.onnx", {.largest_file = 2000});
  EXPECT_EQ(report.data_file, folder / "split.onnx.data");
  EXPECT_LT(file_size(folder / "split.onnx"), 2000);
  EXPECT_EQ(file_size(folder / "split.onnx") + file_size(report.data_file), report.bytes);
  const std::vector<Tensor> inputs = {random_tensor({3, 37}, 1)};
  Session again(compile(folder / "split.onnx", {.tune = "off"}).model, 1);
  EXPECT_TRUE(identical(again.run(inputs)[0], Session(model, 1).run(inputs)[0]));
}

}  // namespace
}  // namespace quench
