// Operators on codes that are packed into fewer bits than a byte.

#include <algorithm>

#include "base/checked.h"
#include "base/text.h"
#include "ir/block_formats.h"
#include "ir/compose.h"
#include "ir/run_time_sizes.h"
#include "onnx/arguments.h"
#include "onnx/operators.h"

namespace quench::onnx {
namespace {

// The radix, and how many codes make one number in it. Plain bits are groups of one.
std::vector<Dim> grouping_of(const OnnxNode& node) {
  if (!node.has("bits")) return {node.integer("radix"), node.integer("group_size")};
  const int64_t bits = node.integer("bits");
  if (bits < 1 || bits > 8 || node.has("radix") || node.has("group_size")) {
    fail(ErrorCode::kInvalidModel, "it needs either 1 to 8 bits, or a radix and a group size");
  }
  return {1 << bits, 1};
}

Value along_axis(Builder& b, const OnnxNode& node, std::string routine, const Dim& argument) {
  const Value x = node.input(0);
  const int64_t axis = resolve_axis(node.integer("axis", -1), x.rank());
  Host op = {std::move(routine), grouping_of(node)};
  op.integers.push_back(argument);
  return move_axis(b.add(std::move(op), {move_axis(x, axis, x.rank() - 1)}), x.rank() - 1, axis);
}

Value pack_codes(Builder& b, const OnnxNode& node) {
  constexpr int64_t kUint8 = 2;
  return along_axis(b, node, "pack",
                    static_cast<int>(dtype_of(node.integer("output_type", kUint8))));
}

Value unpack_codes(Builder& b, const OnnxNode& node) {
  return along_axis(b, node, "unpack", sizes_in(as_indices(scalar_input(node, 1)))[0]);
}

Value dequantize_packed(Builder& b, const OnnxNode& node) {
  constexpr int64_t kFloat = 1;
  const std::string_view name = node.text("format", "");
  const std::span<const BlockFormat> formats = block_formats();
  const auto format = std::ranges::find(formats, name, &BlockFormat::name);
  if (format == formats.end()) {
    fail(ErrorCode::kUnsupported, "the format {} is not supported; these are: {}", quote(name),
         join(formats, ", ", [](const BlockFormat& known) { return known.name; }));
  }
  const Extents shape = node.integers("shape", {});
  if (shape.empty() || shape.back() % format->elements != 0) {
    fail(ErrorCode::kInvalidModel, "the rows of the shape {} are not whole blocks of {}",
         to_string(shape), format->elements);
  }
  const int64_t blocks = element_count(shape) / format->elements;
  const Value bytes = shaped_as(node.input(0), {blocks * format->bytes}, "its format");
  const Value decoded = b.add(Host{"decode_blocks", {format - formats.begin()}},
                              {reshape(bytes, {blocks, format->bytes})});
  return cast(reshape(decoded, to_shape(shape)), dtype_of(node.integer("output_dtype", kFloat)));
}

}  // namespace

std::vector<Operator> packing_operators() {
  return {
      {"DequantizePacked", dequantize_packed},
      {"Pack", pack_codes},
      {"Unpack", unpack_codes},
  };
}

}  // namespace quench::onnx
