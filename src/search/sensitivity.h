// What each unit in each form does to the model's output, when all others are float.
#pragma once

#include "search/judge.h"
#include "search/mixture.h"

namespace quench {

class Sensitivity {
 public:
  // All four must outlive this.
  Sensitivity(const Graph& graph, const Menu& menu, const Judge& judge, const Backend& backend,
              int threads);

  // Sets the noise of the forms that are offered, those that save the most time first. Once
  // `goes_on` returns false for the share that is done, the rest get the mean of those so far.
  // Gives the forms that were measured, as pairs of unit and form.
  std::set<std::pair<size_t, size_t>> measure(std::span<const Sample> samples, double macs,
                                              const std::function<bool(double done)>& goes_on,
                                              std::span<Forms> units) const;

 private:
  double noise_of(size_t unit, size_t form, std::span<const Sample> samples) const;

  // With its weights packed once, and its values numbered as before.
  Graph graph_;
  const Menu& menu_;
  const Judge& judge_;
  const Backend& backend_;
  int threads_;
};

}  // namespace quench
