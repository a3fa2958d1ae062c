#include "base/checked.h"
#include "cpu/kernels.h"
#include "cpu/rows.h"

namespace quench::cpu {
namespace {

class ConcatKernel : public BoundKernel {
 public:
  ConcatKernel(const Anchor& anchor, const Bindings& bindings) {
    const int64_t axis = std::get<Concat>(anchor.op).axis;
    const Extents shape = evaluate(anchor.result.shape, bindings);
    const auto width = static_cast<int64_t>(size_of(anchor.result.dtype));
    if (element_count(shape) == 0) return;
    slabs_ = element_count(std::span(shape).first(axis));
    for (const Operand& operand : anchor.operands) {
      const StridedRows source(operand, bindings);
      pieces_.push_back({source, slab_bytes_});
      slab_bytes_ += source.rows() / slabs_ * source.columns() * width;
    }
  }

  size_t scratch_bytes() const override { return 0; }

  void run(const Launch& launch) const override {
    const int64_t parts = std::min<int64_t>(slabs_, launch.pool.threads());
    launch.pool.parallel_for(parts * std::ssize(pieces_), [&](int64_t task, int /*thread*/) {
      const auto& [source, offset] = pieces_[task / parts];
      const auto [first, count] = even_part(slabs_, parts, task % parts);
      const int64_t rows = source.rows() / slabs_;
      std::byte* out = launch.outputs[0] + first * slab_bytes_ + offset;
      if (rows == 1)
        return source.copy(launch.inputs, {first, count, 0, source.columns()}, {out, slab_bytes_});
      for (int64_t slab = first; slab < first + count; ++slab, out += slab_bytes_) {
        source.copy(launch.inputs, {slab * rows, rows, 0, source.columns()},
                    {out, source.columns() * source.width()});
      }
    });
  }

 private:
  struct Piece {
    StridedRows source;
    // In bytes, within a slab.
    int64_t offset;
  };

  // A slab is one index along all the axes ahead of the one that is joined.
  int64_t slabs_ = 0;
  int64_t slab_bytes_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace

std::vector<Candidate> concat_candidates(const SharedStep& step) {
  return {{"concat", [step](const Bindings& bindings, int /*threads*/) {
             return std::make_unique<ConcatKernel>(*step->program.anchor, bindings);
           }}};
}

}  // namespace quench::cpu
