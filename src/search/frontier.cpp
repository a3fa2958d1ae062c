#include "search/frontier.h"

#include <algorithm>
#include <cmath>

namespace quench {
namespace {

// Of the float model's time.
constexpr double kFinestStep = 0.005;

double border(std::span<const Forms> units, size_t unit, size_t before, size_t own) {
  if (unit == 0 || before == own) return 0;
  const Form& first = units[unit - 1][before];
  const Form& second = units[unit][own];
  return first.exchanges_bytes || second.exchanges_bytes
             ? first.border_seconds + second.border_seconds
             : 0;
}

// At the price where two are as cheap, any that is cheaper still lies between them.
void add_between(std::span<const Forms> units, const Prediction& slow, const Prediction& fast,
                 double finest, std::vector<Assignment>& found) {
  if (slow.seconds - fast.seconds <= finest || fast.noise <= slow.noise) return;
  const Assignment middle =
      cheapest(units, (slow.seconds - fast.seconds) / (fast.noise - slow.noise));
  const Prediction own = predict(units, middle);
  if (own.seconds >= slow.seconds || own.seconds <= fast.seconds) return;
  add_between(units, slow, own, finest, found);
  found.push_back(middle);
  add_between(units, own, fast, finest, found);
}

}  // namespace

Prediction predict(std::span<const Forms> units, const Assignment& assignment) {
  Prediction sum;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const Form& form = units[unit][assignment[unit]];
    sum.seconds +=
        form.seconds + border(units, unit, assignment[unit > 0 ? unit - 1 : 0], assignment[unit]);
    sum.noise += form.noise;
  }
  return sum;
}

// Viterbi's algorithm.
Assignment cheapest(std::span<const Forms> units, double price) {
  if (units.empty()) return {};
  const size_t forms = units[0].size();
  std::vector<double> costs(forms);
  std::vector<size_t> came_from(units.size() * forms);
  for (size_t unit = 0; unit < units.size(); ++unit) {
    std::vector<double> next(forms, INFINITY);
    for (size_t own = 0; own < forms; ++own) {
      const Form& form = units[unit][own];
      for (size_t before = 0; before < forms; ++before) {
        const double cost =
            costs[before] + border(units, unit, before, own) + form.seconds + price * form.noise;
        if (cost >= next[own]) continue;
        next[own] = cost;
        came_from[unit * forms + own] = before;
      }
    }
    costs = next;
  }
  Assignment assignment(units.size());
  size_t form = std::ranges::min_element(costs) - costs.begin();
  for (size_t unit = units.size(); unit-- > 0; form = came_from[unit * forms + form])
    assignment[unit] = form;
  return assignment;
}

std::vector<Assignment> frontier(std::span<const Forms> units) {
  std::vector<Assignment> found = {Assignment(units.size())};
  const Assignment fastest = cheapest(units, 0);
  if (fastest == found[0]) return found;
  const Prediction exact = predict(units, found[0]);
  add_between(units, exact, predict(units, fastest), exact.seconds * kFinestStep, found);
  found.push_back(fastest);
  return found;
}

}  // namespace quench
