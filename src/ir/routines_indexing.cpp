#include "ir/routines.h"

namespace quench {

std::vector<Routine> indexing_routines() { return {}; }

}  // namespace quench
