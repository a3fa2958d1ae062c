// How a quantized layer's weights relate to the float model's, where channels may have been
// rescaled on either side of the layer.
#pragma once

#include <optional>

#include "quench/tensor.h"

namespace quench {

// The layer reads the float model's input times `inputs`, and gives its result times `outputs`.
struct Rescaling {
  std::vector<float> inputs;
  std::vector<float> outputs;
  // Whether these are what the graphs show. If not they are fitted, which leaves open a factor for
  // each group that inputs and outputs share.
  bool is_as_shown = true;
  std::vector<float> shown_inputs = inputs;
};

// For two f32 matrices [taps * channels / groups, N], given the factors that the graphs show for
// the input channels. None if the matrices are not the same weights.
std::optional<Rescaling> fit_rescaling(const Tensor& rounded, const Tensor& exact, int64_t groups,
                                       std::span<const float> shown_inputs);

// Chooses each group's factor by the energies that the input channels have in the two models.
void settle(Rescaling& rescaling, int64_t groups, std::span<const double> energies,
            std::span<const double> reference_energies);

}  // namespace quench
