#include "ir/block_formats.h"

#include <array>
#include <cmath>
#include <cstring>

#include "base/narrow_floats.h"

namespace quench {
namespace {

using Bytes = const uint8_t*;

template <class T>
float number_at(Bytes bytes) {
  T number;
  std::memcpy(static_cast<void*>(&number), bytes, sizeof(T));
  return static_cast<float>(number);
}

float half_at(Bytes bytes) { return number_at<Float16>(bytes); }

// Code i, where a run of `run` bytes holds its first `run` codes in their lowest bits, the next
// ones above those, and so on.
int code(Bytes bytes, int bits, int run, int i) {
  const int per_run = run * 8 / bits;
  return bytes[i / per_run * run + i % run] >> (i % per_run / run * bits) & ((1 << bits) - 1);
}

float times(float scale, int value) { return scale * static_cast<float>(value); }

int five_bits(Bytes bytes, int i) { return code(bytes + 4, 4, 16, i) + 16 * code(bytes, 1, 1, i); }

int nonlinear(int index) {
  constexpr std::array kLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[index];
}

// Twice the value of a four-bit float.
int doubled_float4(int bits) {
  constexpr std::array kMagnitudes = {0, 1, 2, 3, 4, 6, 8, 12};
  return bits < 8 ? kMagnitudes[bits] : -kMagnitudes[bits - 8];
}

// Eight scales and eight minima of six bits each lie in twelve bytes after two halves.
float with_scale_and_minimum(Bytes block, int i, int value) {
  const auto six_bits = [&](int which) {
    const Bytes packed = block + 4;
    const int group = i / 32;
    const int first = packed[4 * which + group % 4];
    return group < 4 ? first & 63 : (packed[4 + group] >> (4 * which) & 15) + 16 * (first >> 6);
  };
  return times(times(half_at(block), six_bits(0)), value) - times(half_at(block + 2), six_bits(1));
}

float q4_0(Bytes b, int i) { return times(half_at(b), code(b + 2, 4, 16, i) - 8); }
float q4_1(Bytes b, int i) { return times(half_at(b), code(b + 4, 4, 16, i)) + half_at(b + 2); }
float q5_0(Bytes b, int i) { return times(half_at(b), five_bits(b + 2, i) - 16); }
float q5_1(Bytes b, int i) { return times(half_at(b), five_bits(b + 4, i)) + half_at(b + 2); }
float q8_0(Bytes b, int i) { return half_at(b) * number_at<int8_t>(b + 2 + i); }
float q8_1(Bytes b, int i) { return half_at(b) * number_at<int8_t>(b + 4 + i); }
float q8_k(Bytes b, int i) { return number_at<float>(b) * number_at<int8_t>(b + 4 + i); }
float q1_0(Bytes b, int i) { return times(half_at(b), 2 * code(b + 2, 1, 1, i) - 1); }
float q2_0(Bytes b, int i) { return times(half_at(b), code(b + 2, 2, 1, i) - 1); }
float tq2_0(Bytes b, int i) { return times(half_at(b + 64), code(b, 2, 32, i) - 1); }
float iq4_nl(Bytes b, int i) { return times(half_at(b), nonlinear(code(b + 2, 4, 16, i))); }

float mxfp4(Bytes b, int i) {
  return times(std::ldexp(1.0f, b[0] - 128), doubled_float4(code(b + 1, 4, 16, i)));
}

float q2_k(Bytes b, int i) {
  const int pair = b[i / 16];
  return times(times(half_at(b + 80), pair & 15), code(b + 16, 2, 32, i)) -
         times(half_at(b + 82), pair >> 4);
}

float q3_k(Bytes b, int i) {
  const int scale = code(b + 96, 4, 8, i / 16) + 16 * code(b + 104, 2, 4, i / 16) - 32;
  return times(times(half_at(b + 108), scale), code(b + 32, 2, 32, i) + 4 * code(b, 1, 32, i) - 4);
}

float q4_k(Bytes b, int i) { return with_scale_and_minimum(b, i, code(b + 16, 4, 32, i)); }

float q5_k(Bytes b, int i) {
  return with_scale_and_minimum(b, i, code(b + 48, 4, 32, i) + 16 * code(b + 16, 1, 32, i));
}

float q6_k(Bytes b, int i) {
  return times(half_at(b + 208) * number_at<int8_t>(b + 192 + i / 16),
               code(b, 4, 64, i) + 16 * code(b + 128, 2, 32, i) - 32);
}

float iq4_xs(Bytes b, int i) {
  const int scale = code(b + 4, 4, 1, i / 32) + 16 * code(b + 2, 2, 1, i / 32) - 32;
  return times(times(half_at(b), scale), nonlinear(code(b + 8, 4, 16, i)));
}

constexpr BlockFormat kFormats[] = {
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},     {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq2_0", 256, 66, tq2_0},  {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
};

}  // namespace

std::span<const BlockFormat> block_formats() { return kFormats; }

}  // namespace quench
