// Routines that work on the bits of elements.
#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/block_formats.h"
#include "ir/infer.h"
#include "ir/routines_indexing.h"

namespace quench {
namespace {

using Operands = std::span<const Type>;
using Checks = std::vector<Check>;

// (x; from, to) -> the bits that x has as a `from`, read as a `to`. A half type is computed in f32,
// so x need not be a `from` yet.
Type bit_cast_type(const Host& op, Operands in, Checks& /*checks*/) {
  const Signature signature(op, in, 1, 2);
  signature.need(size_of(signature.dtype(0)) == size_of(signature.dtype(1)), "types of one width");
  return {signature.dtype(1), in[0].shape};
}

void bit_cast(const RoutineCall& call) {
  const Tensor& x = call.operands[0];
  converter(x.dtype(), static_cast<DType>(call.integers[0]))(x.data(), call.result.mutable_data(),
                                                             x.size());
}

// `size` codes are the digits of a number in base `radix`, the lowest first. Such numbers follow
// each other in a stream of bits, the lowest first.
struct Grouping {
  Grouping(int64_t base, int64_t digits) : radix(base), size(digits) {
    for (int64_t i = 0; i < size; ++i) {
      if (__builtin_mul_overflow(limit, radix, &limit)) {
        fail(ErrorCode::kInvalidModel, "{} digits in base {} do not fit 63 bits", size, radix);
      }
    }
    bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(limit - 1)));
  }
  explicit Grouping(const Signature& signature)
      : Grouping(signature.constant(0, 2, 256), signature.constant(1, 1, 63)) {}

  Dim words_for(const Dim& codes, DType word) const {
    const auto word_bits = static_cast<int64_t>(8 * size_of(word));
    return floor_div(floor_div(codes + size - 1, size) * bits + word_bits - 1, word_bits);
  }

  int64_t radix;
  int64_t size;
  int64_t limit = 1;
  int bits = 0;
};

bool is_word(DType dtype) { return dtype == DType::kU8 || dtype == DType::kU32; }

// (codes u8 [.., n]; radix, group size, word type) -> [.., words]
Type pack_type(const Host& op, Operands in, Checks& /*checks*/) {
  const Signature signature(op, in, 1, 3);
  Type result = {signature.dtype(2), in[0].shape};
  signature.need(in[0].dtype == DType::kU8 && in[0].rank() > 0 && is_word(result.dtype),
                 "rows of u8, and words of u8 or u32");
  result.shape.back() = Grouping(signature).words_for(result.shape.back(), result.dtype);
  return result;
}

// Words are little-endian, so a row is one stream of bits whatever their width.
void pack(const RoutineCall& call) {
  const Grouping grouping(call.integers[0], call.integers[1]);
  const std::span<const uint8_t> codes = call.operands[0].elements<uint8_t>();
  const std::span<uint8_t> bytes = call.result.mutable_elements<uint8_t>();
  if (codes.empty()) return;
  if (const int largest = std::ranges::max(codes); largest >= grouping.radix) {
    fail(ErrorCode::kInvalidInput, "the code {} is no digit in base {}", largest, grouping.radix);
  }
  std::ranges::fill(bytes, 0);
  const int64_t columns = call.operands[0].shape().back();
  const int64_t rows = std::ssize(codes) / columns;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t bit = 8 * row * (std::ssize(bytes) / rows);
    for (int64_t first = 0; first < columns; first += grouping.size) {
      int64_t number = 0;
      for (int64_t i = std::min(first + grouping.size, columns); i-- > first;) {
        number = number * grouping.radix + codes[row * columns + i];
      }
      for (int i = 0; i < grouping.bits; ++i, ++bit) bytes[bit / 8] |= (number >> i & 1) << bit % 8;
    }
  }
}

// (words [.., words]; radix, group size, n) -> u8 [.., n]
Type unpack_type(const Host& op, Operands in, Checks& checks) {
  const Signature signature(op, in, 1, 3);
  signature.need(is_word(in[0].dtype) && in[0].rank() > 0, "rows of u8 or u32");
  const Dim& count = op.integers[2];
  require({Check::Relation::kEqual, in[0].shape.back(),
           Grouping(signature).words_for(count, in[0].dtype),
           fmt::format("{} words do not hold exactly {} codes", to_string(in[0].shape.back()),
                       to_string(count))},
          checks);
  Type result = {DType::kU8, in[0].shape};
  result.shape.back() = count;
  return result;
}

void unpack(const RoutineCall& call) {
  const Grouping grouping(call.integers[0], call.integers[1]);
  const std::span<const uint8_t> bytes = call.operands[0].elements<uint8_t>();
  const std::span<uint8_t> codes = call.result.mutable_elements<uint8_t>();
  if (codes.empty()) return;
  const int64_t columns = call.integers[2];
  const int64_t rows = std::ssize(codes) / columns;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t bit = 8 * row * (std::ssize(bytes) / rows);
    for (int64_t first = 0; first < columns; first += grouping.size) {
      int64_t number = 0;
      for (int i = 0; i < grouping.bits; ++i, ++bit) {
        number |= static_cast<int64_t>(bytes[bit / 8] >> bit % 8 & 1) << i;
      }
      if (number >= grouping.limit) {
        fail(ErrorCode::kInvalidInput, "{} has more than {} digits in base {}", number,
             grouping.size, grouping.radix);
      }
      for (int64_t i = first; i < std::min(first + grouping.size, columns); ++i) {
        codes[row * columns + i] = static_cast<uint8_t>(number % grouping.radix);
        number /= grouping.radix;
      }
    }
  }
}

// (u8 [blocks, bytes]; format) -> f32 [blocks, elements]
Type decode_blocks_type(const Host& op, Operands in, Checks& /*checks*/) {
  const Signature signature(op, in, 1, 1);
  const BlockFormat& format =
      block_formats()[signature.constant(0, 0, std::ssize(block_formats()) - 1)];
  signature.need(in[0].dtype == DType::kU8 && in[0].rank() == 2 && in[0].shape[1] == format.bytes,
                 "whole blocks of bytes");
  return {DType::kF32, {in[0].shape[0], format.elements}};
}

void decode_blocks(const RoutineCall& call) {
  const BlockFormat& format = block_formats()[call.integers[0]];
  for_each_row<uint8_t, float>(call, [&](std::span<const uint8_t> block, std::span<float> values) {
    for (int i = 0; i < format.elements; ++i) values[i] = format.decode(block.data(), i);
  });
}

}  // namespace

std::vector<Routine> packing_routines() {
  return {
      {"bit_cast", bit_cast_type, bit_cast},
      {"decode_blocks", decode_blocks_type, decode_blocks},
      {"pack", pack_type, pack},
      {"unpack", unpack_type, unpack},
  };
}

}  // namespace quench
