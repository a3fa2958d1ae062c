#include "ir/routines.h"

namespace quench {

std::vector<Routine> layer_routines() { return {}; }

}  // namespace quench
