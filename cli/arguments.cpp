#include "arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdlib>

#include "quench/error.h"

namespace quench::cli {
namespace {

constexpr const char* kDataHelp =
    "an .npz keyed by input name, an .npy, NAME=FILE, or a folder of such files";
constexpr const char* kCommandsHelp =
    "name a command: compile, run, bench, eval, inspect, profile, export, doctor or operators\nsee "
    "`quench "
    "--help`";

[[noreturn]] void fail_on_usage(const std::string& message) {
  throw Error(ErrorCode::kInvalidArgument, message);
}

CLI::Validator whole_number_up_to(int64_t most) {
  const auto complaint = [most](const std::string& text) {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    const bool fits = error == std::errc() && *end == '\0' && number >= 1 && number <= most;
    return fits ? "" : fmt::format("it takes a whole number from 1 to {}, not {}", most, text);
  };
  return {complaint, ""};
}

CLI::Validator positive_seconds() {
  const auto complaint = [](const std::string& text) {
    return std::strtod(text.c_str(), nullptr) > 0
               ? ""
               : "it takes a positive number of seconds, not " + text;
  };
  return {complaint, ""};
}

class Parser {
 public:
  Parser() : app_("Compiles a trained model into one file that runs faster.", "quench") {
    app_.set_version_flag("--version", "quench " QUENCH_VERSION);
    app_.require_subcommand(0, 1);

    CLI::App* compile =
        add_command("compile", "Freeze, quantize, fuse and tune an ONNX model", "an .onnx file");
    compile->add_option("-o,--output", arguments_.output, "the .qnch file to write")
        ->required()
        ->type_name("FILE");
    add_list(compile, "--input", arguments_.input, "the samples that --report measures accuracy on",
             "DATA");

    CLI::App* run = add_command("run", "Compute a model's outputs");
    add_list(run, "--input", arguments_.input, kDataHelp, "DATA");
    run->add_option("-o,--output", arguments_.output, "the .npz file to write")
        ->required()
        ->type_name("FILE");
    add_count(run, "--batch", arguments_.batch, "samples in each call; default: all in one");
    run->add_option("--deadline", arguments_.deadline, "fail a call that takes longer")
        ->check(positive_seconds())
        ->type_name("SECONDS");

    CLI::App* bench = add_command("bench", "Time a model");
    add_list(bench, "--input", arguments_.input, "the inputs of one call; default: generated",
             "DATA");
    add_count(bench, "--runs", arguments_.runs, "default: as many as take two seconds");
    add_count(bench, "--sessions", arguments_.sessions, "run this many at once, for throughput");

    CLI::App* profile = add_command("profile", "Time each step, against this machine's ceilings");
    add_list(profile, "--input", arguments_.input, "the inputs of one call; default: generated",
             "DATA");
    add_count(profile, "--runs", arguments_.runs, "default: as many as take two seconds");
    profile->add_option("--trace", arguments_.trace, "write a trace that Perfetto opens")
        ->type_name("FILE.json");
    profile->add_option("--against", arguments_.against, "the float model, for --report")
        ->type_name("MODEL");
    for (CLI::App* command : {compile, profile}) {
      command->add_option("--report", arguments_.report, "write a page on speed, size and accuracy")
          ->type_name("FILE.html");
    }

    CLI::App* eval = add_command("eval", "Compare a model's outputs with the float model's");
    eval->add_option("--against", arguments_.against, "the float model")
        ->required()
        ->type_name("MODEL");
    add_list(eval, "--input", arguments_.input, kDataHelp, "DATA");
    eval->get_option("--labels")
        ->group("Options")
        ->description("a class for each sample of --input, as .npy or text");
    eval->add_flag("--layers", arguments_.layers, "also give each layer's error, worst first");

    CLI::App* inspect = add_command("inspect", "List a model's inputs, outputs and steps");
    add_list(inspect, "--input", arguments_.input, "the inputs of one call; default: generated",
             "DATA");
    inspect
        ->add_option("--why", arguments_.why, "why a node or a module was not fused or quantized")
        ->type_name("NAME");

    CLI::App* to_onnx = add_command("export", "Write a model as standard ONNX");
    to_onnx->add_option("-o,--output", arguments_.output, "the .onnx file to write")
        ->required()
        ->type_name("FILE");
    to_onnx->add_flag("--matmul-nbits", arguments_.matmul_nbits,
                      "write 4-bit products as ONNX Runtime's MatMulNBits");

    app_.add_subcommand("doctor", "Show the instruction sets, GPUs and libraries that were found")
        ->add_flag("--json", arguments_.json, "print one JSON object");
    app_.add_subcommand("operators", "List the ONNX operators that quench supports")
        ->add_flag("--json", arguments_.json, "print one JSON object");
  }

  std::optional<Arguments> parse(int count, char** words) {
    try {
      app_.parse(count, words);
    } catch (const CLI::ExtrasError&) {
      const std::string word = app_.remaining(true)[0];
      if (app_.get_subcommands().empty())
        fail_on_usage(fmt::format("there is no command \"{}\"; {}", word, kCommandsHelp));
      fail_on_usage(
          fmt::format("{} is not expected here\nsee `quench {}--help`", word, command_word()));
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() != 0)
        fail_on_usage(fmt::format("{}\nsee `quench {}--help`", error.what(), command_word()));
      app_.exit(error);
      return std::nullopt;
    }
    if (app_.get_subcommands().empty()) fail_on_usage(kCommandsHelp);
    const CLI::App& command = *app_.get_subcommands()[0];
    arguments_.command = command.get_name();
    if (command.get_option_no_throw("MODEL") == nullptr) return arguments_;
    for (const char* flag :
         {"--quant",         "--calib",     "--stats",      "--save-stats",  "--ranges",
          "--effort",        "--precision", "--target",     "--tune",        "--keep-float",
          "--dump",          "--log",       "--recipe",     "--save-recipe", "--min-snr",
          "--min-agreement", "--max-drop",  "--time-limit", "--group",       "--ragged"}) {
      if (arguments_.compile_flag.empty() && command.count(flag) > 0)
        arguments_.compile_flag = flag;
    }
    if (arguments_.compile_flag.empty() && arguments_.command != "eval" &&
        !arguments_.labels.empty())
      arguments_.compile_flag = "--labels";
    for (const std::string& dim : dims_) arguments_.compile.set("dim", dim);
    for (const std::string& shape : shapes_) arguments_.compile.set("shape", shape);
    arguments_.compile.threads = arguments_.threads;
    return arguments_;
  }

 private:
  std::string command_word() const {
    return app_.get_subcommands().empty() ? "" : app_.get_subcommands()[0]->get_name() + " ";
  }

  // One value for each time that the flag is given.
  template <class T>
  static CLI::Option* add_list(CLI::App* command, const char* flag, std::vector<T>& values,
                               const char* help, const char* type) {
    return command->add_option(flag, values, help)->allow_extra_args(false)->type_name(type);
  }

  static void add_count(CLI::App* command, const char* flag, std::optional<int64_t>& count,
                        const char* help) {
    command->add_option(flag, count, help)
        ->check(whole_number_up_to(1'000'000'000))
        ->type_name("N");
  }

  CLI::App* add_command(
      const char* name, const char* summary,
      const char* model_help = "a .qnch file, or an .onnx file to compile on the spot") {
    CLI::App* command = app_.add_subcommand(name, summary);
    CompileOptions& options = arguments_.compile;
    command->add_option("MODEL", arguments_.model, model_help)->required()->type_name("");
    for (CLI::Option* option : {
             command->add_option("--quant", options.quant, "default none")
                 ->type_name("none|int8|int8-static|int8-weight|fp8|fp8-static|int4|auto"),
             command
                 ->add_option("--group", options.group,
                              "weights that share a scale in int4; default 32")
                 ->type_name("32|64|128"),
             command
                 ->add_option("--ragged", options.ragged,
                              "skip the padded positions that this mask input marks")
                 ->type_name("INPUT"),
             add_list(command, "--calib", arguments_.calib,
                      "samples, which the static schemes need and the others gain by", "DATA"),
             command->add_option("--mask", options.mask, "the input that is 0 at padded positions")
                 ->type_name("INPUT"),
             add_list(command, "--stats", options.stats,
                      "saved statistics, merged with those of --calib", "FILE"),
             command
                 ->add_option("--save-stats", options.save_stats,
                              "write the statistics, for --stats")
                 ->type_name("FILE"),
             command
                 ->add_option("--ranges", options.ranges,
                              "how static scales are found; default auto, the best for each tensor")
                 ->type_name("auto|minmax|percentile|entropy|mse"),
             command->add_option("--effort", options.effort, "max adds the slow accuracy repairs")
                 ->type_name("normal|max"),
             command
                 ->add_option(
                     "--precision", options.precision,
                     "of what stays float; default the model's own, and bf16 on cuda with --quant")
                 ->type_name("f32|tf32|bf16|f16"),
             command->add_option("--target", options.target, "default cpu, this machine's")
                 ->type_name("cpu|cpu:avx2|cpu:dot|cuda|cuda:sm_90"),
             add_list(command, "--dim", dims_, "fix or bound an open size",
                      "NAME=N|NAME=LOW..HIGH"),
             add_list(command, "--shape", shapes_, "fix an input's shape", "INPUT=1x3x224x224"),
             command->add_option("--tune", options.tune, "default fast")->type_name("off|fast|max"),
             add_list(command, "--keep-float", options.keep_float,
                      "layers not to quantize, by node or module name", "GLOB"),
             command
                 ->add_option("--dump", options.dump,
                              "write each pass's graph, the programs and the memory plan")
                 ->type_name("DIR"),
             command
                 ->add_option("--log", options.log,
                              "write stages, rewrites and tuning as JSON lines")
                 ->type_name("FILE"),
         }) {
      option->group("Compiling");
    }
    add_search_options(command);
    for (CLI::Option* option : {
             command->add_option("--threads", arguments_.threads, "default: all available")
                 ->check(whole_number_up_to(1024))
                 ->type_name("N"),
             command->add_option("--device", options.device, "where it runs; default: its target")
                 ->type_name("cpu|cuda[:N]"),
             command->add_flag("--json", arguments_.json, "print one JSON object"),
             command->add_flag("--quiet", arguments_.quiet, "print no progress"),
         }) {
      option->group("General");
    }
    return command;
  }

  void add_search_options(CLI::App* command) {
    CompileOptions& options = arguments_.compile;
    for (CLI::Option* option : {
             command
                 ->add_option("--min-snr", options.budget.min_snr,
                              "of the worst output; default 25")
                 ->type_name("DB"),
             command
                 ->add_option("--min-agreement", options.budget.min_agreement,
                              "with the float model's top class")
                 ->type_name("FRACTION"),
             command
                 ->add_option("--max-drop", options.budget.max_drop,
                              "in top-1 accuracy; needs --labels")
                 ->type_name("POINTS"),
             command
                 ->add_option("--labels", arguments_.labels,
                              "a class for each sample of --calib, as .npy or text")
                 ->type_name("FILE"),
             command->add_option("--time-limit", options.time_limit, "default 300")
                 ->type_name("SECONDS"),
             command
                 ->add_option("--save-recipe", options.save_recipe,
                              "write each layer's scheme, as text")
                 ->type_name("FILE"),
             command
                 ->add_option("--recipe", options.recipe, "apply such a file, in place of --quant")
                 ->type_name("FILE"),
         }) {
      option->group("A scheme for each layer, with --quant auto");
    }
  }

  CLI::App app_;
  Arguments arguments_;
  std::vector<std::string> dims_;
  std::vector<std::string> shapes_;
};

}  // namespace

std::optional<Arguments> parse_arguments(int count, char** words) {
  return Parser().parse(count, words);
}

}  // namespace quench::cli
