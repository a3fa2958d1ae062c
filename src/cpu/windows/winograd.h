// A 3 x 3 convolution with stride 1 and its epilogue, in 4 or 2.25 times fewer multiply-adds.
//
// A task transforms a box of tiles. Then, for a block of columns at a time, it takes one product
// for each point of a tile, and transforms the sums to outputs.
//
// The transforms spread an infinity or a NaN over a whole tile. If one turns up, the direct
// algorithm computes the step again.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include "cpu/programs/interpreter.h"
#include "cpu/tiles/microkernel.h"
#include "cpu/windows/patches.h"
#include "cpu/windows/winograd_transforms.h"

namespace quench::cpu {

// Transformed weights. They are made when a kernel is first bound, are shared by the steps and
// sessions that have the same weights, and go when no kernel uses them.
class WinogradWeights {
 public:
  // From float panels [9 * C, M], to panels [C, M] for each point.
  std::shared_ptr<const Tensor> get(const Tensor& panels, Isa isa, int64_t m);

 private:
  std::mutex mutex_;
  std::map<std::tuple<const std::byte*, Extents, int64_t>, std::weak_ptr<const Tensor>> made_;
};

struct WinogradSetup {
  // The side of a tile of outputs.
  int64_t m = 4;
  WinogradTransforms transforms;
  Microkernel microkernel;
  // The most that a task, and a pass over the points, takes.
  int64_t block_tiles = 0;
  int64_t block_columns = 0;
  std::shared_ptr<const Tensor> weights;
  std::shared_ptr<const std::vector<Operation>> epilogue;
};

class WinogradConvolution : public BoundKernel {
 public:
  WinogradConvolution(const Program& program, const Geometry& geometry, WinogradSetup setup,
                      std::unique_ptr<BoundKernel> direct, const Bindings& bindings, int threads);

  size_t scratch_bytes() const override {
    return std::max(scratch_bytes_, direct_->scratch_bytes());
  }
  void run(const Launch& launch) const override;

 private:
  // This and finish() return whether all sums were finite.
  bool run_task(const Launch& launch, int64_t index, std::byte* scratch) const;
  void transform_inputs(const Launch& launch, const Box& box, std::byte* scratch) const;
  void multiply(int64_t tiles, int64_t first_panel, int64_t panels, std::byte* scratch) const;
  bool finish(const Launch& launch, const Box& box, int64_t first_column, int64_t columns,
              std::byte* scratch) const;

  WinogradSetup setup_;
  std::unique_ptr<BoundKernel> direct_;
  Geometry geometry_;
  // The same, with a tile as each output.
  Geometry tiles_;
  int64_t side_;
  int64_t columns_;
  int64_t column_tasks_;
  Boxes boxes_;
  Patches patches_;
  Interpreter epilogue_;
  // In floats: from tile to tile and from point to point, of the transformed inputs and the sums.
  int64_t inputs_stride_;
  int64_t inputs_plane_;
  int64_t sums_stride_;
  int64_t sums_plane_;
  // The parts of the scratch memory that follow the interpreter's. The outputs of a line of tiles
  // take the place of the patches.
  size_t inputs_offset_;
  size_t sums_offset_;
  size_t patches_offset_;
  size_t scratch_bytes_;
};

}  // namespace quench::cpu
