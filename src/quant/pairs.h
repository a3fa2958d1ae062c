// Tensors as Quantize and Dequantize.
#pragma once

#include "ir/builder.h"
#include "quant/columns.h"
#include "quant/encoding.h"
#include "quant/tables.h"

namespace quench {

// Dequantize(Quantize(x)), with scales found at run time. `dtype` is u8 or e4m3.
Value rounded_by_samples(Value x, DType dtype);

// (x - shifts) / factors, along the last axis. Either may be empty.
Value smoothed(Value x, std::span<const float> shifts, std::span<const float> factors);
// With the encoding's scale and zero point alone.
Value quantized(Value x, const Encoding& encoding);
Value dequantized(Value q, const Encoding& encoding);

Value dequantized_weights(Builder& b, const QuantizedColumns& weights);
// The columns at `indices`, of weights whose rows were multiplied by the factors, if any.
Value dequantized_columns(const QuantizedColumns& weights, std::span<const float> factors,
                          Value indices);
// Only the rows that are looked up get dequantized.
Value dequantized_lookup(const RoundedTable& table, Value indices);

// Of rank 1.
Value row_constant(Builder& b, std::span<const float> values);

}  // namespace quench
