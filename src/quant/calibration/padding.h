// Which rows of a tensor are padding, and so must not set its range.
#pragma once

#include "ir/graph.h"
#include "quant/calibration/statistics.h"

namespace quench {

// There are three signs of it: the input that the user names, keys that attention hides from every
// query, and rows that are only ever multiplied by a mask or selected by one.
class Padding {
 public:
  // `mask` names an input that is 0 at padded positions, or is empty.
  Padding(const Graph& graph, const std::string& mask, std::span<const ValueId> tensors);

  // What the model must put out for read().
  const std::vector<ValueId>& masks() const { return masks_; }
  bool has_position_masks() const { return named_input_ || !attention_masks_.empty(); }

  // Takes in one run.
  void read(std::span<const Tensor> inputs, std::span<const Tensor> masks);
  // Marks the padded rows of one of the tensors in that run.
  void skip_rows(ValueId tensor, const Extents& shape, std::span<RowUse> uses) const;

  // The input that has been 0 at the padded positions and nowhere else, if there is one.
  std::string input_name() const;

 private:
  struct AttentionMask {
    size_t index = 0;
    bool replaces = false;
  };

  size_t watch(ValueId mask);
  void match_inputs(std::span<const Tensor> inputs);

  const Graph& graph_;
  std::vector<ValueId> masks_;
  std::optional<size_t> named_input_;
  std::vector<AttentionMask> attention_masks_;
  // For the tensors that have one, the mask at whose zeros their rows are dropped.
  std::map<ValueId, size_t> gates_;

  // Of the last run, as booleans: masks(), and the real positions [samples, positions..].
  std::map<size_t, Tensor> open_gates_;
  std::vector<Tensor> positions_;
  std::vector<bool> may_be_mask_;
  bool has_seen_padding_ = false;
};

// The sample that each row of a tensor belongs to, in a batch of `samples`; 0 if that is not clear.
int64_t sample_of_row(const Extents& shape, int64_t rows, int64_t samples, int64_t row);

}  // namespace quench
