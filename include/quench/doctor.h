// What this machine offers.
#pragma once

#include <string>
#include <vector>

namespace quench {

struct Finding {
  // "cpu", "driver", "cuda:0", "nvrtc", ...
  std::string part;
  bool is_found = false;
  // What was found, or else what is missing and how to get it.
  std::string text;
};

std::vector<Finding> examine_machine();

}  // namespace quench
