// Seeded choices of windows and images.
#pragma once

#include "ir/windows.h"
#include "support/running.h"

namespace quench {

class Draw {
 public:
  explicit Draw(unsigned seed) : random_(seed) {}

  int64_t among(std::initializer_list<int64_t> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Sliding sliding() {
    const int64_t spatial = among({1, 2, 2, 3});
    Sliding result;
    for (int64_t i = 0; i < spatial; ++i) {
      result.kernel.emplace_back(among({1, 2, 3, spatial == 3 ? 1 : 5}));
      result.strides.push_back(among({1, 1, 2, 3}));
      result.dilations.push_back(among({1, 1, 1, 2, spatial == 3 ? 1 : 7}));
    }
    const int64_t is_padded = among({0, 1, 1});
    for (int64_t i = 0; i < 2 * spatial; ++i)
      result.pads.emplace_back(among({0, 1, 4}) * is_padded);
    return result;
  }

  // Large enough for the window; dense, in planes, or a slice of a wider tensor.
  Value image(Builder& b, const Sliding& sliding, int64_t channels, DType dtype = DType::kF32) {
    Shape shape = {among({0, 1, 1, 1, 1, 1, 2, 3})};
    const size_t spatial = sliding.kernel.size();
    for (size_t i = 0; i < spatial; ++i) {
      const int64_t extra =
          spatial == 1 ? among({0, 5, 300}) : among({0, 1, spatial == 2 ? 12 : 3});
      shape.push_back((sliding.kernel[i] - 1) * sliding.dilations[i] + 1 + extra);
    }
    const int64_t form = among({0, 0, 1, 2});
    shape.insert(form == 1 ? shape.begin() + 1 : shape.end(), channels + (form == 2 ? 3 : 0));
    const Value x = input(b, shape, dtype);
    return form == 1 ? channels_last(x) : slice(x, {x.rank() - 1, form, channels});
  }

 private:
  std::mt19937 random_;
};

template <class Test>
void for_each_draw(unsigned count, const Test& test) {
  for (unsigned seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Builder b;
    Draw draw(seed);
    test(b, draw);
  }
}

}  // namespace quench
