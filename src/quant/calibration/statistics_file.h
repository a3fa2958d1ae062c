// A Calibration as a file, for `--save-stats` and `--stats`.
#pragma once

#include <filesystem>

#include "quant/calibration/calibrate.h"

namespace quench {

// Tells models apart by their layers' weights.
uint64_t fingerprint_of(const Graph& graph, std::span<const Layer> layers);

// `path` is replaced only once the file is whole.
void save_calibration(const std::filesystem::path& path, uint64_t fingerprint,
                      Calibration& calibration);

// Fails unless the file is sound, and was saved for this model.
Calibration load_calibration(const std::filesystem::path& path, uint64_t fingerprint,
                             const Graph& graph, std::span<const Site> sites);

}  // namespace quench
