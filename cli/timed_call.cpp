#include "timed_call.h"

#include <fmt/core.h>

namespace quench::cli {

TimedCall::TimedCall(const Arguments& arguments, Console& console)
    : data(arguments.input.empty() ? std::nullopt : std::optional(Dataset::open(arguments.input))),
      inputs(data ? data->read(0) : Record()),
      opened(is_compiled(arguments.model) ? Compilation{open_model(arguments, console), {}}
                                          : compile_source(arguments, console)) {
  if (!data) inputs = generated_inputs(model(), arguments);
  if (data && data->size() > 1)
    console.note(fmt::format("timing the first of {} files", data->size()));
  console.note(fmt::format("{}: {}", data ? "inputs" : "generated inputs", describe(inputs)));
}

}  // namespace quench::cli
