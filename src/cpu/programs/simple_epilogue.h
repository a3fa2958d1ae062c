#pragma once

#include <optional>

#include "cpu/windows/finish.h"
#include "plan/backend.h"

namespace quench::cpu {

// An operand of floats whose rows are evenly spaced, and adjacent within themselves.
struct EvenRows {
  int input = 0;
  // In floats.
  int64_t offset = 0;
  int64_t stride = 0;

  static std::optional<EvenRows> of(const Operand& operand, const Bindings& bindings);
};

// A step's epilogue, if a Finish can do all of it at these sizes.
class SimpleEpilogue {
 public:
  static std::optional<SimpleEpilogue> of(const StepDefinition& step, const Bindings& bindings);

  // For the step's results from that one on.
  Finish from(const Launch& launch, int64_t row, int64_t column) const;

 private:
  // Without its addresses.
  Finish finish_;
  std::vector<EvenRows> addends_;
};

}  // namespace quench::cpu
