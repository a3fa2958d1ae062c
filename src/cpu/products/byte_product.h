// A product or a convolution of u8 by constant i8, with its epilogue, at known sizes.
//
// A task takes a box of rows and a block of columns. It makes the rows ready once, and then takes a
// few panels at a time through all of K, so that their sums are still near when the epilogue runs.
#pragma once

#include "cpu/products/byte_rows.h"
#include "cpu/products/chain_lengths.h"
#include "cpu/programs/interpreter.h"
#include "cpu/tiles/microkernel.h"

namespace quench::cpu {

struct ByteSetup {
  // For kBytes or kMeasuredBytes; for an AmxProduct, kBytes or kPairs.
  Microkernel microkernel;
  // The most rows of a task, or 0 to go by the sizes; the most columns of a run of the epilogue.
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  // In place of measured chains, as words.h has it: always, rather than where chains are short.
  bool prefers_words = false;
  // column_starts() or span_limits(), as the arithmetic needs. An AmxProduct's sums start at zero
  // if it is empty.
  Tensor derived;
  std::shared_ptr<const std::vector<Operation>> epilogue;
};

class ByteProduct : public BoundKernel {
 public:
  ByteProduct(const Program& program, const Geometry& geometry, ByteSetup setup,
              const Bindings& bindings, int threads);

  size_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const Launch& launch) const override;

 private:
  // Columns are cut at multiples of `unit`: whole groups, or whole tiles of the only group.
  struct Partition {
    int64_t unit;
    int64_t column_blocks;
    Boxes boxes;
  };

  // Rows that are ready, and the columns that they are to meet.
  struct Work {
    Rows a;
    Block block;
    // The panel that follows the last.
    int64_t next_panel;
    bool prefetches;
    bool has_words;
  };

  bool has_chains() const { return setup_.microkernel.arithmetic == Arithmetic::kMeasuredBytes; }
  bool is_measured() const { return has_chains() && !setup_.prefers_words; }
  int64_t padded(int64_t depth) const;
  bool are_weights_small() const;
  int64_t most_rows() const;
  Partition partition(const Geometry& geometry, int threads) const;
  void run_task(const Launch& launch, int64_t index, std::byte* scratch) const;
  void make_ready(Work& work, std::byte* scratch) const;
  void measure(Rows a, int64_t rows, std::byte* scratch) const;
  void multiply(const Launch& launch, const Work& work, std::byte* scratch) const;
  void multiply_as_words(const Launch& launch, const Work& work, std::byte* scratch) const;
  uint32_t compare(int64_t rows, int64_t panel, int64_t first_k, int64_t depth,
                   std::byte* scratch) const;
  bool lacks_most_chains(const Block& block, std::byte* scratch) const;
  void choose_chains(TileArgs& args, int64_t rows, int64_t panel, int64_t first_k,
                     std::byte* scratch) const;

  ByteSetup setup_;
  int weights_input_;
  int zero_point_;
  int64_t groups_;
  int64_t columns_;
  // K in whole steps of four, as rows hold it, and as a panel holds it.
  int64_t word_depth_;
  int64_t depth_;
  int64_t spans_;
  int64_t depth_step_;
  Partition parts_;
  ByteRows a_;
  // The columns that are summed before their epilogue runs.
  int64_t column_step_;
  int64_t sums_stride_;
  Interpreter epilogue_;
  // The parts of the scratch memory that follow the interpreter's.
  size_t sums_offset_;
  size_t a_offset_;
  size_t measures_offset_;
  size_t excesses_offset_;
  size_t starts_offset_;
  size_t word_rows_offset_;
  size_t word_panel_offset_;
  size_t scratch_bytes_;
};

}  // namespace quench::cpu
