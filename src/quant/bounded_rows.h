// FP8 scales for the rows after an activation, which are known before those rows are.
//
// A row's largest element takes a pass over it, between two products. But |x . w| <= |x| |w|, and
// the first product's input has had such a pass. That bound is some tens of times too large, which
// costs E4M3 only the finest of its 15 octaves.
#pragma once

#include "ir/builder.h"

namespace quench {

// A number for each row that no element of `x` exceeds in size. No value unless `x` is an
// activation of a product whose input has FP8 scales for each row, and the bound is near enough.
Value row_bounds(Value x);

}  // namespace quench
