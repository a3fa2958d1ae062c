#include "files.h"

#include <fmt/core.h>

#include "quench/error.h"
#include "quench/files.h"
#include "quench/sources.h"

namespace quench::cli {
namespace {

namespace fs = std::filesystem;

bool are_one_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return !a.empty() && !b.empty() &&
         (fs::equivalent(a, b, ignored) || fs::weakly_canonical(fs::absolute(a), ignored) ==
                                               fs::weakly_canonical(fs::absolute(b), ignored));
}

// Statistics and recipes may be brought up to date in place.
std::vector<fs::path> inputs_to_keep_from(std::string_view flag, const Arguments& arguments) {
  std::vector<fs::path> inputs = {arguments.labels};
  const auto add = [&](const std::vector<fs::path>& more) {
    inputs.insert(inputs.end(), more.begin(), more.end());
  };
  add(files_of_model(arguments.model));
  add(files_of_model(arguments.against));
  add(Dataset::open(arguments.input).files());
  add(Dataset::open(arguments.calib).files());
  if (flag != "--save-stats") add(arguments.compile.stats);
  if (flag != "--save-recipe") inputs.push_back(arguments.compile.recipe);
  return inputs;
}

}  // namespace

bool is_compiled(const fs::path& path) {
  return Model::is_compiled_file(path) || path.extension() == ".qnch";
}

Compilation compile_source(const Arguments& arguments, Console& console) {
  check_outputs(arguments);
  CompileOptions options = arguments.compile;
  if (!arguments.calib.empty()) options.calib = Dataset::open(arguments.calib);
  if (arguments.command == "eval" && options.budget.max_drop) {
    throw Error(
        ErrorCode::kInvalidArgument,
        "--labels is for --input here; compile with --max-drop first, and evaluate that file");
  }
  if (arguments.command != "eval" && !arguments.labels.empty())
    options.budget.labels = read_labels(arguments.labels);
  if (arguments.command == "compile") {
    options.report = arguments.report;
    if (!arguments.input.empty()) options.report_data = Dataset::open(arguments.input);
  }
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

void check_outputs(const Arguments& arguments) {
  const CompileOptions& options = arguments.compile;
  const std::pair<std::string_view, fs::path> outputs[] = {{"--save-stats", options.save_stats},
                                                           {"--save-recipe", options.save_recipe},
                                                           {"--log", options.log},
                                                           {"--trace", arguments.trace},
                                                           {"--report", arguments.report},
                                                           {"--output", arguments.output}};
  for (const auto& [flag, path] : outputs) {
    if (path.empty()) continue;
    if (std::error_code ignored; fs::exists(path, ignored))
      refuse_to_replace(inputs_to_keep_from(flag, arguments), path);
    for (const auto& [other_flag, other] : outputs) {
      if (other_flag == flag || !are_one_file(other, path)) continue;
      throw Error(ErrorCode::kInvalidArgument,
                  fmt::format("{} and {} name the same file", flag, other_flag));
    }
    check_writable(path);
  }
}

}  // namespace quench::cli
