// Copies a convolution's input, from any strides, into the dense and padded form that tensor cores
// can fetch. A thread writes 16 bytes, which it gathers in units of Config::kUnit.
#pragma once

#include "memory.cuh"
#include "sliding_parameters.cuh"
#include "windows.cuh"

namespace quench::cuda {

extern "C" __global__ void __launch_bounds__(256)
    pad_input(const __grid_constant__ PadParameters parameters) {
  constexpr int kUnit = Config::kUnit;
  const Geometry& geometry = parameters.geometry;
  let_next_kernel_start();
  const int chunk = blockIdx.x * 256 + threadIdx.x;
  int line = chunk;
  const u32 first = peel(line, parameters.line_chunks) * 16;
  // The host leaves one output along the innermost axis, so that outputs are lines.
  const auto start = Place<Config::kSpatial>::of_output(geometry, line);
  const i64 origin = start.offset(geometry);
  await_earlier_kernels();

  Run<u8, 16> bytes = {};
#pragma unroll
  for (int at = 0; at < 16; at += kUnit) {
    const Place<Config::kSpatial> along = {
        .at = {static_cast<int>((first + at) / Config::kPositionBytes)}};
    const int channel = (first + at) % Config::kPositionBytes / Config::kElementBytes;
    const bool inside = (chunk < parameters.chunks) & (channel < geometry.channels) &
                        start.reaches(geometry, along);
    const i64 index = origin + along.offset(geometry) + channel * geometry.channel_step;
    const auto unit = load_run<u8, kUnit>(parameters.from, index * Config::kElementBytes, inside);
    const u32 fill = parameters.fill * (0x01010101U >> 8 * greatest(0, 4 - kUnit));
#pragma unroll
    for (int i = 0; i < unit.kWords; ++i) {
      bytes.words[at / 4 + i] |= (inside ? unit.words[i] : fill) << at % 4 * 8;
    }
  }
  store_run(parameters.to, i64{chunk} * 16, bytes, chunk < parameters.chunks);
}

}  // namespace quench::cuda
