// What --dump writes.
#pragma once

#include <filesystem>

#include "passes/pipeline.h"
#include "quench/compile.h"

namespace quench {

// With an empty path, writes nothing.
class Dump {
 public:
  explicit Dump(std::filesystem::path folder);

  // Writes NN-pass.txt after each pass, and adds to rewrites.txt. It refers to this object.
  PassObserver observer();
  void write_tuning(std::span<const TuningTable> tables) const;
  // Each one's source, and the compiler's report, in kernels/.
  void write_kernels(const Model& model) const;

 private:
  std::filesystem::path folder_;
  int passes_ = 0;
  std::string rewrites_;
};

}  // namespace quench
