// Python's arrays as tensors, and back.
#pragma once

#include <nanobind/nanobind.h>

#include "quench/data.h"

namespace quench::python {

namespace nb = nanobind;

// A tensor in the memory of a Python array, which it keeps alive.
struct Borrowed {
  Tensor tensor;
  // The GPU that it is on; -1 for the host.
  int gpu = -1;
};

// `array` offers DLPack or the buffer protocol, or is a DLPack capsule. Of an array on the host
// that is strided or misaligned, this is a copy. `role` and `name` are for errors.
Borrowed borrow(nb::handle array, std::string_view role, std::string_view name);
// Never a copy.
Borrowed borrow_for_writing(nb::handle array, std::string_view name);

// Of arrays on the host.
Record record_of(const nb::dict& arrays);

// Both share the tensor's memory. numpy has no bf16 or FP8, so it gets a copy of those in f32.
nb::object to_numpy(const Tensor& tensor);
nb::object to_capsule(const Tensor& tensor, int gpu = -1);

}  // namespace quench::python
