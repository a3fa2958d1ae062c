// The rules of absorb_quantization.
#pragma once

#include "passes/rules.h"

namespace quench {

// ---- stay_quantized.cpp: what only moves or selects elements can do so on the stored values ----

// f(dequantize(q))  ->  dequantize(f(q)), for views, Gather, Concat and max pools.
Rewrite dequantize_later(const Match& m);

// quantize(dequantize(q))  ->  q;  quantize(f(x))  ->  f(quantize(x)), for views and Concat.
Rewrite quantize_sooner(const Match& m);

// ---- stored_products.cpp ----

// product(dequantize(a), dequantize(w))  ->  float(product(a, w)) * scales
Rewrite multiply_stored_values(const Match& m);

// ---- requantize.cpp ----

// quantize(clamp(x * gain + bias + ..)), at one constant scale, with that scale in the constants.
Rewrite fold_scale_of_quantize(const Match& m);

}  // namespace quench
