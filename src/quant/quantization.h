// Every number that quantizing a graph takes.
#pragma once

#include "quant/calibration/calibrate.h"
#include "quant/choose_encoding.h"
#include "quant/parallel.h"
#include "quant/rounding.h"
#include "quant/tables.h"

namespace quench {

struct Quantization {
  std::vector<Layer> layers;
  std::vector<Site> sites;
  // By index of site, for those that have a static scale.
  std::map<size_t, ChosenEncoding> encodings;
  // By index of layer.
  std::vector<RoundedLayer> rounded;
  // By the value of the float table.
  std::map<ValueId, RoundedTable> tables;

  // The index of the site that an eligible product reads.
  size_t site_of(size_t layer) const;
  // The layers for whose sake a site is held in 8 bits.
  std::vector<size_t> static_layers(const Site& site) const;
};

// Gives run-time scales to the layers whose activations the calibration shows no range of, and
// encodings to the sites of the other static ones.
void choose_encodings(const Graph& graph, const Calibration& calibration, RangeMethod method,
                      const Workers& workers, Quantization& quantization);

// Smooths one product, rounds its weights to nearest and corrects its bias. There may be no
// calibration.
void round_layer(const Graph& graph, const Calibration* calibration, size_t index,
                 Quantization& quantization);
// All products and tables that are to be quantized.
void round_layers(const Graph& graph, const Calibration* calibration, const Workers& workers,
                  Quantization& quantization);

}  // namespace quench
