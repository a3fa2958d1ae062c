#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "files.h"
#include "quench/error.h"
#include "quench/measure.h"

namespace quench::cli {

void run_command(const Arguments& arguments, Console& console) {
  if (arguments.output.extension() == ".npy") {
    throw Error(ErrorCode::kInvalidArgument,
                "outputs are written by name, as an archive; end the file's name in .npz");
  }
  check_outputs(arguments);
  Dataset data = arguments.input.empty() ? Dataset() : Dataset::open(arguments.input);
  const Model model = open_model(arguments, console);
  if (arguments.input.empty()) {
    const Record inputs = generated_inputs(model, arguments);
    if (!inputs.empty())
      console.warn("there is no --input, so the inputs are generated: " + describe(inputs));
    data = Dataset({inputs});
  }
  const Record outputs = run(
      model, data, {arguments.batch, arguments.threads, console.progress(), arguments.deadline});
  write_npz(arguments.output, outputs);
  console.end_progress();
  if (arguments.json) {
    Json list = Json::array();
    for (const auto& [name, tensor] : outputs) {
      list.push_back(
          {{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
    }
    print_json({{"output", arguments.output.string()}, {"outputs", list}});
  } else if (!arguments.quiet) {
    fmt::print("wrote {}: {}\n", arguments.output.string(), describe(outputs));
  }
}

}  // namespace quench::cli
