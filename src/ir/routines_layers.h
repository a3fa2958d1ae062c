// What the routines behind layer_routines() share with each other and with those who add them.
#pragma once

#include "ir/routines.h"

namespace quench {

// The three integers of the routine "sample".
enum class Interpolation : uint8_t { kLinear, kCubic, kNearest };
enum class Outside : uint8_t { kZero, kBorder, kMirrorAtCentres, kMirrorAtEdges };
// Whether a point is in pixels, or from -1 to 1 between the outer pixels' centres or edges.
enum class Coordinates : uint8_t { kPixels, kBetweenCentres, kBetweenEdges };

// Checks a Host node for its routine's type rule.
class HostSignature {
 public:
  HostSignature(const Host& op, std::span<const Type> operands, std::vector<Check>& checks)
      : op_(op), operands_(operands), checks_(checks) {}

  void takes(size_t operands, size_t integers) const;
  void need(bool condition, std::string_view what) const;
  // An operand of f32 or f64.
  const Type& floats(size_t index, int rank) const;
  void matches(size_t index, const Type& type) const;
  // Of one of the node's integers.
  void within(size_t index, int64_t low, int64_t high, std::string_view what) const;

 private:
  const Host& op_;
  std::span<const Type> operands_;
  std::vector<Check>& checks_;
};

// Calls `visitor` with a zero of the type that HostSignature::floats accepted.
template <class Visitor>
void visit_floats(DType dtype, const Visitor& visitor) {
  dtype == DType::kF32 ? visitor(0.0f) : visitor(0.0);
}

// Each in routines_layers_<name>.cpp.
Routine fourier_routine();
std::vector<Routine> sample_routines();
Routine suppression_routine();
std::vector<Routine> region_routines();

}  // namespace quench
