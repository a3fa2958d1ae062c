// From the records of a Dataset to a model's inputs.
#pragma once

#include "data/array_stream.h"
#include "ir/graph.h"

namespace quench::data {

// The arrays that the graph's inputs name, in their order and types; others are ignored. Floats of
// another width are converted, as are integers that fit. A lone input takes an array without a
// name.
// Unless told not to, it takes an array that lacks only its batch axis for one sample.
std::vector<Tensor> inputs_from(const Record& record, const Graph& graph,
                                bool adds_batch_axes = true);

struct Batch {
  std::vector<Tensor> inputs;
  // Where the model needs more rows than were left, the last sample is repeated to fill them.
  int64_t samples = 1;
  int64_t rows = 1;
  // The share of the data that has been read, this batch included.
  double done = 1;
  // For each input, whether it has the samples along axis 0.
  std::vector<bool> is_cut = {};
};

// Cuts records along axis 0. Inputs that do not share the first input's first size are passed
// whole. If one of those seems to have the samples along another axis, as a recurrent state does,
// nothing is cut, and the record counts as one sample.
class Batches {
 public:
  // Without a size, batches are small ones that fit the model.
  Batches(Dataset data, const Graph& graph, std::optional<int64_t> size = {});

  // From now on, batches have as few samples as the model takes.
  void make_smallest() { size_ = 1; }

  std::optional<Batch> next();

 private:
  bool read_record();
  void find_samples();
  bool has_samples_elsewhere() const;

  Dataset data_;
  const Graph& graph_;
  // The model's size along axis 0, and which inputs have it.
  std::optional<Dim> batch_axis_;
  std::vector<bool> is_cut_;
  SymbolRange allowed_;
  std::optional<int64_t> size_;
  int64_t records_read_ = 0;
  // For each input: its array, and all of that unless it is cut.
  std::vector<ArrayStream> record_;
  std::vector<Tensor> uncut_;
  int64_t record_samples_ = 0;
  int64_t position_ = 0;
};

}  // namespace quench::data
