// The best trades of noise for time, in a row of units that each take one of a few forms.
#pragma once

#include <span>
#include <vector>

namespace quench {

struct Form {
  // Between neighbours of the same form.
  double seconds = 0;
  // The output's error energy over its signal's, with no other unit quantized.
  double noise = 0;
  // What each neighbour of another form adds, if one of the two exchanges bytes.
  double border_seconds = 0;
  bool exchanges_bytes = false;
};

// The same number for each unit, float first. One that a unit cannot take has infinite seconds.
using Forms = std::vector<Form>;
// The index of each unit's form.
using Assignment = std::vector<size_t>;

struct Prediction {
  double seconds = 0;
  double noise = 0;
};

Prediction predict(std::span<const Forms> units, const Assignment& assignment);

// The one with the least seconds + price * noise.
Assignment cheapest(std::span<const Forms> units, double price);

// The cheapest at all prices, from float to the fastest: each is faster and noisier than the one
// before. Between two that are nearly as fast, no others are looked for.
std::vector<Assignment> frontier(std::span<const Forms> units);

}  // namespace quench
