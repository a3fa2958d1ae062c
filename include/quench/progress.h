#pragma once

#include <functional>
#include <string_view>

namespace quench {

// Called as long work goes on, with the share of the stage that is done, from 0 to 1.
using Progress = std::function<void(std::string_view stage, double done)>;

}  // namespace quench
