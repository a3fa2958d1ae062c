#include "commands.h"
#include "quench/error.h"

namespace quench::cli {

void export_command(const Arguments& /*arguments*/, Console& /*console*/) {
  throw Error(ErrorCode::kInvalidArgument, "export is not built yet");
}

}  // namespace quench::cli
