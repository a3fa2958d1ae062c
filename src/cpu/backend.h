#pragma once

#include "cpu/isa.h"
#include "plan/backend.h"

namespace quench::cpu {

// `isa` must be among supported_isas().
std::unique_ptr<Backend> make_backend(Isa isa);

}  // namespace quench::cpu
