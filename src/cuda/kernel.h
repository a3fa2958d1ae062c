// A kernel on its way from source text to a launch.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cuda/device.h"

namespace quench::cuda {

struct Source {
  // The name of the __global__ function.
  std::string entry;
  // May include the files of cuda/kernels by name.
  std::string text;
};

struct Cubin {
  std::string entry;
  std::string image;
  // The compiler's warnings and its report of resources.
  std::string log;
};

// A kernel's sizes and addresses for one call. It can be launched any number of times.
struct Launch {
  // Launching no blocks does nothing.
  int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  // The function's one parameter.
  std::shared_ptr<const void> parameters;
};

// One way to do a job. Making it needs no GPU.
template <class Call>
struct Candidate {
  // Differs among one job's candidates.
  std::string name;
  Source source;
  // Must run inside a Device::Scope. Fails if the call does not keep its contract.
  std::function<Launch(const Call&)> prepare;
};

class Kernel {
 public:
  Kernel(const Device& device, const Cubin& cubin);

  // From sm_90 on, the kernel may start before the one ahead of it has ended, and must call
  // await_earlier_kernels() of kernels/basics.cuh.
  void launch(const Stream& stream, const Launch& launch) const;

 private:
  std::string entry_;
  std::shared_ptr<void> module_;
  Handle function_ = nullptr;
};

}  // namespace quench::cuda
