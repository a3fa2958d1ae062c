#pragma once

#include "ir/builder.h"

namespace quench {

// The transposed convolution of x [N, spatial.., C] with weights [kernel.., C / groups, M]: input
// position i adds through tap t to output position i * stride + t * dilation. The pads are then cut
// from the result's ends, or added to them if negative. The kernel's size must be constant.
//
// It is made of ordinary convolutions of x, so no zeros are inserted between its elements.
Value transposed_conv(Value x, Value weights, const Conv& op);

}  // namespace quench
