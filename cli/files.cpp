#include "files.h"

#include <fmt/core.h>

#include "quench/error.h"
#include "quench/files.h"

namespace quench::cli {
namespace {

namespace fs = std::filesystem;

// By its name too, so that a damaged one is reported as what it was meant to be.
bool is_compiled(const fs::path& path) {
  return Model::is_compiled_file(path) || path.extension() == ".qnch";
}

// `others` are further inputs.
void check_is_no_input(const fs::path& output, const Arguments& arguments,
                       std::vector<fs::path> others) {
  others.push_back(arguments.model);
  for (const auto& list : {arguments.input, arguments.calib}) {
    for (const std::string& data : list)
      others.insert(others.end(), {data, data.substr(data.find('=') + 1)});
  }
  std::error_code ignored;
  for (const fs::path& input : others) {
    if (!fs::equivalent(input, output, ignored)) continue;
    throw Error(
        ErrorCode::kInvalidArgument,
        fmt::format("the output \"{}\" is also an input; name another file", output.string()));
  }
  check_writable(output);
}

// It may replace one of the files that it merges.
void check_statistics_output(const Arguments& arguments) {
  const fs::path& path = arguments.compile.save_stats;
  if (path.empty()) return;
  check_is_no_input(path, arguments, {});
  if (!arguments.output.empty() &&
      fs::absolute(path).lexically_normal() == fs::absolute(arguments.output).lexically_normal())
    throw Error(ErrorCode::kInvalidArgument, "--save-stats and --output name the same file");
}

}  // namespace

Compilation compile_source(const Arguments& arguments, Console& console) {
  check_statistics_output(arguments);
  CompileOptions options = arguments.compile;
  if (!arguments.calib.empty()) options.calib = Dataset::open(arguments.calib);
  options.progress = console.progress();
  Compilation compilation = compile(arguments.model, options);
  for (const std::string& warning : compilation.report.warnings) console.warn(warning);
  return compilation;
}

Model open_model(const Arguments& arguments, Console& console) {
  if (!is_compiled(arguments.model)) return compile_source(arguments, console).model;
  if (!arguments.compile_flag.empty()) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("{} is for an ONNX model, but \"{}\" is compiled already",
                            arguments.compile_flag, arguments.model.string()));
  }
  Model model = Model::load(arguments.model, arguments.compile.device);
  for (const std::string& note : model.notes())
    console.note(fmt::format("note: \"{}\": {}", arguments.model.string(), note));
  return model;
}

Model open_reference(const fs::path& path, const std::string& device) {
  return is_compiled(path) ? Model::load(path, device)
                           : compile(path, {.device = device, .tune = "off"}).model;
}

Record generated_inputs(const Model& model, const Arguments& arguments) {
  // An ONNX model has been compiled for these sizes already.
  if (!is_compiled(arguments.model)) return model.sample_inputs();
  Sizes sizes = {{}, arguments.compile.shapes};
  for (const auto& [name, range] : arguments.compile.dims) {
    if (range.low != range.high) {
      throw Error(ErrorCode::kInvalidArgument,
                  fmt::format("--dim needs one size for {} here; a range is for compiling", name));
    }
    sizes.dims[name] = range.low;
  }
  return model.sample_inputs(sizes);
}

void check_output(const Arguments& arguments) {
  check_is_no_input(arguments.output, arguments, arguments.compile.stats);
}

}  // namespace quench::cli
