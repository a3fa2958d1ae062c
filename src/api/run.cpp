#include <algorithm>

#include "api/model_state.h"
#include "base/arrays.h"
#include "base/text.h"
#include "data/batches.h"
#include "quench/measure.h"

namespace quench {
namespace {

Tensor joined(const std::string& name, const std::vector<Tensor>& pieces) {
  if (pieces.size() == 1) return pieces[0];
  for (const Tensor& piece : pieces) {
    if (piece.rank() > 0 && std::ranges::equal(std::span(piece.shape()).subspan(1),
                                               std::span(pieces[0].shape()).subspan(1)))
      continue;
    fail(ErrorCode::kInvalidInput,
         "output {} has the shapes {} and {}, which cannot be joined along axis 0\nrun these "
         "inputs one by one",
         quote(name), to_string(pieces[0].shape()), to_string(piece.shape()));
  }
  return concatenate(pieces, 0);
}

// Samples that are right but for their number deserve the way out.
void check_batch_size(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.empty()) return;
  const Input& input = *graph.inputs()[0]->as<Input>();
  const Extents& shape = inputs[0].shape();
  if (shape.empty() || shape.size() != input.shape.size() || !input.shape[0].is_constant()) return;
  const int64_t batch = input.shape[0].constant();
  if (shape[0] == batch || batch == 0) return;
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (input.shape[axis].is_constant() && input.shape[axis] != shape[axis]) return;
  }
  fail(ErrorCode::kInvalidInput,
       "input {} has shape {}, but this model takes {}\nif axis 0 counts samples, run them with "
       "--batch {}",
       quote(input.name), to_string(shape), to_string(input.shape), batch);
}

}  // namespace

Record run(const Model& model, const Dataset& data, const RunOptions& options) {
  const Graph& graph = model.state().plan.graph;
  Session session(model, options.threads);
  session.set_deadline(options.deadline);
  std::vector<std::vector<Tensor>> pieces(graph.outputs.size());
  int64_t calls = 0;
  const auto call = [&](const data::Batch& batch) {
    const std::span<const Tensor> outputs = session.run(batch.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool is_filled_up = batch.rows > batch.samples;
      if (is_filled_up && (outputs[i].rank() == 0 || outputs[i].shape()[0] != batch.rows)) {
        fail(ErrorCode::kInvalidInput,
             "output {} has no row for each sample, so the samples must fill whole batches of {}",
             quote(graph.outputs[i].name), batch.rows);
      }
      pieces[i].push_back((is_filled_up ? outputs[i].rows(0, batch.samples) : outputs[i]).clone());
    }
    ++calls;
    if (options.progress) options.progress("running", batch.done);
  };

  if (options.batch) {
    if (data.size() > 0) refuse_frozen_inputs(model, data.read(0));
    data::Batches batches(data, graph, options.batch);
    while (const std::optional<data::Batch> batch = batches.next()) call(*batch);
  } else {
    for (int64_t i = 0; i < data.size(); ++i) {
      const std::vector<Tensor> inputs = inputs_for(model, data.read(i));
      check_batch_size(graph, inputs);
      call({.inputs = inputs,
            .done = static_cast<double>(i + 1) / static_cast<double>(data.size())});
    }
  }
  if (calls == 0) fail(ErrorCode::kInvalidInput, "the data has no samples");
  Record outputs;
  for (size_t i = 0; i < pieces.size(); ++i)
    outputs.push_back({graph.outputs[i].name, joined(graph.outputs[i].name, pieces[i])});
  return outputs;
}

}  // namespace quench
