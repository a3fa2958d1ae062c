// How a kernel reports a bad index. Both sides compile this file.
#pragma once

#include "parameters.cuh"

namespace quench::cuda {

// Each step has one, in the host's memory. It starts as zeros.
struct FaultRecord {
  // In place of an index: the offsets of a ragged batch of `size` tokens are wrong.
  static constexpr long long kOffsets = -0x7fffffffffffffff;

  long long raised;
  long long index;
  long long size;
};

#ifdef __CUDACC__
// The kernel goes on, without using the index. Of several bad indices, any one is reported.
__device__ inline void raise_fault(Address record, long long index, long long size) {
  auto* fault = reinterpret_cast<volatile FaultRecord*>(record);
  fault->index = index;
  fault->size = size;
  fault->raised = 1;
}
#endif

}  // namespace quench::cuda
