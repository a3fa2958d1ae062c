#include "commands.h"
#include "quench/error.h"

namespace quench::cli {

void doctor_command(const Arguments& /*arguments*/, Console& /*console*/) {
  throw Error(ErrorCode::kInvalidArgument, "doctor is not built yet");
}

}  // namespace quench::cli
