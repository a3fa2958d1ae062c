// A product with 4-bit weights. Each task rounds its own rows, so tasks split the rows where there
// are many, and the columns where there are few.
#include <cstring>
#include <numeric>

#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/programs/interpreter.h"
#include "cpu/tiles/microkernel.h"
#include "cpu/tiles/nibble_tiles.h"
#include "ir/nibble_weights.h"

namespace quench::cpu {
namespace {

constexpr int64_t kBlock = GroupedMatMul::kBlock;
constexpr int64_t kMostRowsPerTask = 48;
// The epilogue takes these at a time, while they are in the first-level cache.
constexpr int64_t kPanelsPerEpilogue = 8;
constexpr int64_t kSumsStride = (kPanelsPerEpilogue + 1) * kLineBytes;
// Less than this is done before another thread could start.
constexpr int64_t kLeastMacsPerTask = 1 << 16;

struct Setup {
  NibbleTiles tiles;
  std::vector<Operation> epilogue;
  // For a panel, if all are alike.
  std::optional<std::array<uint8_t, kPanelColumns>> zero_points;
};

class GroupedProduct : public BoundKernel {
 public:
  GroupedProduct(const Program& program, std::shared_ptr<const Setup> setup,
                 const Bindings& bindings, int threads)
      : setup_(std::move(setup)),
        op_(std::get<GroupedMatMul>(program.anchor->op)),
        operands_(program.anchor->operands),
        a_(operands_[0], bindings),
        columns_(program.space.columns.evaluate(bindings)),
        blocks_(ceil_div(a_.columns(), kBlock)),
        row_bytes_(blocks_ * static_cast<int64_t>(op_.rounds ? sizeof(RoundedBlock)
                                                             : kBlock * sizeof(float))),
        epilogue_(program, setup_->epilogue, bindings, kPanelsPerEpilogue * kPanelColumns),
        row_parts_(ceil_div(a_.rows(), kMostRowsPerTask)) {
    const int64_t workers =
        std::clamp<int64_t>(a_.rows() * (columns_ * a_.columns() / kLeastMacsPerTask), 1, threads);
    if (row_parts_ >= workers) {
      row_parts_ = round_up(row_parts_, workers);
    } else if (row_parts_ > 0) {
      column_parts_ =
          std::min(ceil_div(columns_, kPanelColumns), workers / std::gcd(workers, row_parts_));
    }
    rows_offset_ = epilogue_.scratch_bytes() + kMostRowsPerTask * kSumsStride;
    spare_offset_ =
        rows_offset_ + round_up(std::min(a_.rows(), kMostRowsPerTask) * row_bytes_, kLineBytes);
  }

  size_t scratch_bytes() const override { return spare_offset_ + blocks_ * kBlock * sizeof(float); }

  void run(const Launch& launch) const override {
    launch.pool.parallel_for(row_parts_ * column_parts_, [&](int64_t task, int thread) {
      std::byte* scratch = launch.scratch[thread];
      const auto [first_tile, tiles] =
          even_part(ceil_div(a_.rows(), kTileRows), row_parts_, task / column_parts_);
      const int64_t first_row = first_tile * kTileRows;
      const int64_t rows = std::min(tiles * kTileRows, a_.rows() - first_row);
      if (rows <= 0) return;
      const Rows a = prepare_rows(launch, first_row, rows, scratch);
      const Rows sums = {scratch + epilogue_.scratch_bytes(), kSumsStride};
      const auto [first, panels] =
          even_part(ceil_div(columns_, kPanelColumns), column_parts_, task % column_parts_);
      for (int64_t panel = first; panel < first + panels; panel += kPanelsPerEpilogue) {
        const int64_t count = std::min(kPanelsPerEpilogue, first + panels - panel);
        for (int64_t i = 0; i < count; ++i)
          multiply(launch, a, rows, panel + i, {sums.data + i * kLineBytes, sums.stride});
        const int64_t column = panel * kPanelColumns;
        epilogue_.run(launch,
                      {first_row, rows, column, std::min(count * kPanelColumns, columns_ - column)},
                      sums, scratch);
      }
    });
  }

 private:
  static constexpr int64_t kTileRows = NibbleTiles::kMostRows;

  Rows prepare_rows(const Launch& launch, int64_t first, int64_t count, std::byte* scratch) const {
    const Rows ready = {scratch + rows_offset_, row_bytes_};
    if (!op_.rounds) {
      if (a_.columns() % kBlock != 0) std::memset(ready.data, 0, count * ready.stride);
      a_.copy(launch.inputs, {first, count, 0, a_.columns()}, ready);
      return ready;
    }
    for (int64_t i = 0; i < count; ++i) {
      const Rows x =
          a_.fetch(launch.inputs, {first + i, 1, 0, a_.columns()}, scratch + spare_offset_);
      setup_->tiles.round(x.row<float>(0), blocks_, ready.row<RoundedBlock>(i));
    }
    return ready;
  }

  void multiply(const Launch& launch, Rows a, int64_t rows, int64_t panel, Rows sums) const {
    const int64_t first_group = panel * ceil_div(a_.columns(), op_.group) * kPanelColumns;
    NibbleTileArgs args = {
        .a = a,
        .weights = launch.inputs[operands_[1].input] + panel * blocks_ * kBlock * kPanelColumns / 2,
        .scales = launch.inputs[operands_[2].input] + first_group * size_of(operands_[2].dtype),
        .has_half_scales = operands_[2].dtype == DType::kF16,
        .zero_points =
            setup_->zero_points
                ? setup_->zero_points->data()
                : reinterpret_cast<const uint8_t*>(launch.inputs[operands_[3].input]) + first_group,
        .zero_point_stride = setup_->zero_points ? 0 : kPanelColumns,
        .blocks = blocks_,
        .blocks_per_group = op_.group / kBlock,
        .c = sums};
    const auto& tiles = op_.rounds ? setup_->tiles.of_rounded : setup_->tiles.of_floats;
    for (int64_t done = 0; done < rows; done += kTileRows) {
      args.a.data = a.row(done);
      args.c.data = sums.row(done);
      tiles[std::min(kTileRows, rows - done) - 1](args);
    }
  }

  std::shared_ptr<const Setup> setup_;
  GroupedMatMul op_;
  std::vector<Operand> operands_;
  StridedRows a_;
  int64_t columns_;
  int64_t blocks_;
  // Of a row that is ready for the tiles.
  int64_t row_bytes_;
  Interpreter epilogue_;
  int64_t row_parts_;
  int64_t column_parts_ = 1;
  // The scratch memory holds the interpreter's, the sums, the ready rows and a spare row.
  size_t rows_offset_;
  size_t spare_offset_;
};

}  // namespace

std::vector<Candidate> grouped_product_candidates(const SharedStep& step, Isa isa) {
  const std::vector<Operand>& operands = step->program.anchor->operands;
  const auto constant = [&](size_t i) -> const auto& { return step->constants[operands[i].input]; };
  const auto lies_in = [&](size_t i, Layout (*layout_for)(const Extents&)) {
    return constant(i) && constant(i)->layout == layout_for(evaluate(operands[i].access.shape, {}));
  };
  std::optional<std::vector<Operation>> epilogue = select_operations(step->program, isa);
  if (!epilogue || !lies_in(1, nibble_panels) || !lies_in(2, group_panels)) return {};
  Setup setup = {nibble_tiles(isa), std::move(*epilogue), {}};
  if (constant(3) && constant(3)->stored.size() == 1) {
    setup.zero_points.emplace().fill(constant(3)->stored.elements<uint8_t>()[0]);
  } else if (!lies_in(3, group_panels)) {
    return {};
  }
  const auto shared = std::make_shared<const Setup>(std::move(setup));
  return {{std::string(shared->tiles.name), [step, shared](const Bindings& bindings, int threads) {
             return std::make_unique<GroupedProduct>(step->program, shared, bindings, threads);
           }}};
}

}  // namespace quench::cpu
