// A Load through indices, at known sizes.
#pragma once

#include "cpu/programs/rows.h"
#include "plan/backend.h"

namespace quench::cpu {

class IndirectRows {
 public:
  IndirectRows(const Load& load, const Bindings& bindings);

  // `spare` has room for an index per element. A bad index raises the fault, and gives zero.
  void copy(const Launch& launch, const Block& block, Rows to, std::byte* spare) const;

 private:
  template <class T>
  void copy_elements(const Launch& launch, const Block& block, Rows to, Rows indices) const;
  void copy_rows(const Launch& launch, const Block& block, Rows to, Rows indices) const;

  StridedRows indices_;
  int64_t width_;
  // In bytes.
  int64_t stride_;
  int64_t size_;
  StridedRows table_;
};

}  // namespace quench::cpu
