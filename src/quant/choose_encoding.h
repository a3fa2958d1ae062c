// Picks a tensor's shifts, factors and range by the error that they leave in the layers that read
// it. Each candidate is fitted to one half of the samples and measured on the other too.
#pragma once

#include "quant/calibration/ranges.h"
#include "quant/readers.h"

namespace quench {

struct EncodingOptions {
  // u8 or e4m3
  DType dtype = DType::kU8;
  RangeMethod method = RangeMethod::kAuto;
  // Only products can take shifts into their biases: a convolution's padding would not be shifted.
  bool may_shift = false;
  // The norms of the columns of the layer that computes the tensor, if one does.
  std::vector<float> source_norms = {};
};

struct ChosenEncoding {
  Encoding encoding;
  // A method's name; for auto, "minmax", "clipped" or "widened".
  std::string_view range;
  // The factors equalize two layers' weights, rather than smooth the tensor.
  bool is_equalized = false;
};

ChosenEncoding choose_encoding(const TensorStatistics& statistics, const Distribution& values,
                               const Readers& readers, const EncodingOptions& options);

}  // namespace quench
