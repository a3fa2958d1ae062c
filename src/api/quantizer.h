// Calibrates a frozen graph once, and then quantizes it in any number of schemes.
#pragma once

#include "api/quant_options.h"
#include "lower/target.h"
#include "quant/quantization.h"

namespace quench {

class Quantizer {
 public:
  // `exact` runs the float model. All four must outlive this.
  Quantizer(const Graph& graph, const Target& target, const Backend& exact,
            const CompileOptions& options);

  // From `data`, where there is any, and from the options' files. `example` has the sizes of a
  // typical call; those that it lacks are added from a sample.
  void calibrate(const std::optional<Dataset>& data, Bindings& example);

  // Of the layers that `is_wanted` takes, or of all. The others are float.
  Quantization quantize(const Scheme& scheme,
                        const std::function<bool(size_t layer)>& is_wanted = {}) const;
  // Spares the layers that wreck the output, and gives its SNR. There must be a calibration.
  double rescue(const Scheme& scheme, Quantization& quantization) const;

  // Before any scheme, but after --keep-float.
  const Quantization& base() const { return base_; }
  // Null without data.
  const Calibration* calibration() const { return calibration_ ? &*calibration_ : nullptr; }
  const Bindings& sizes() const { return sizes_; }

 private:
  bool compensates_on_probes(const Scheme& scheme) const;

  const Graph& graph_;
  const Target& target_;
  const Backend& exact_;
  const CompileOptions& options_;
  Quantization base_;
  std::optional<Dataset> data_;
  std::optional<Calibration> calibration_;
  Bindings sizes_;
};

}  // namespace quench
