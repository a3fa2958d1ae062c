#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "files.h"
#include "quench/export.h"

namespace quench::cli {

void export_command(const Arguments& arguments, Console& console) {
  check_outputs(arguments);
  // Kernels leave no trace in the result, so choosing them would be wasted time.
  Arguments untuned = arguments;
  untuned.compile.tune = "off";
  const ExportReport report = export_onnx(open_model(untuned, console), arguments.output,
                                          {.matmul_nbits = arguments.matmul_nbits});
  console.end_progress();
  if (arguments.json) {
    Json object = {
        {"output", arguments.output.string()}, {"opset", report.opset}, {"bytes", report.bytes}};
    if (!report.data_file.empty()) object["data_file"] = report.data_file.string();
    print_json(object);
  } else if (!arguments.quiet) {
    fmt::print("wrote {}{}: opset {}, {}\n", arguments.output.string(),
               report.data_file.empty() ? "" : " and " + report.data_file.string(), report.opset,
               size_text(report.bytes));
  }
}

}  // namespace quench::cli
