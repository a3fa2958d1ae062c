// What precedes the elements in an .npy file, as numpy.lib.format describes it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "quench/tensor.h"

namespace quench::data {

struct NpyHeader {
  DType dtype = DType::kF32;
  Extents shape;
  bool big_endian = false;
  bool fortran_order = false;
  // Where the elements start in the file.
  size_t data_offset = 0;
};

// Reads versions 1, 2 and 3.
NpyHeader parse_npy_header(std::string_view file);

// For little-endian elements in row-major order. Its length is a multiple of 64.
std::string format_npy_header(DType dtype, const Extents& shape);

}  // namespace quench::data
