#include <cstdio>
#include <cstdlib>
#include <map>

#include "commands.h"
#include "quench/error.h"

namespace quench::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void dispatch(const Arguments& arguments) {
  const std::map<std::string, void (*)(const Arguments&, Console&)> commands = {
      {"compile", compile_command}, {"run", run_command},         {"bench", bench_command},
      {"eval", eval_command},       {"inspect", inspect_command}, {"export", export_command},
      {"profile", profile_command}, {"doctor", doctor_command},   {"operators", operators_command},
  };
  Console console(arguments.quiet);
  commands.at(arguments.command)(arguments, console);
  if (std::fflush(stdout) != 0) throw Error(ErrorCode::kIo, "cannot write to standard output");
}

int run_main(int count, char** words) {
  try {
    if (const std::optional<Arguments> arguments = parse_arguments(count, words))
      dispatch(*arguments);
    return 0;
  } catch (const Error& error) {
    print_message("error", error.what());
    return error.code() == ErrorCode::kInvalidArgument ? kWrongUsage : kFailure;
  } catch (const std::bad_alloc&) {
    std::string message = "there is not enough memory for this model at these sizes";
    if (const char* limit = std::getenv("QUENCH_MEMORY_MB"); limit != nullptr && *limit != 0)
      message += std::string("\nQUENCH_MEMORY_MB limits it to ") + limit + " MB";
    print_message("error", message);
  } catch (const std::exception& error) {
    print_message("error", error.what());
  }
  return kFailure;
}

}  // namespace
}  // namespace quench::cli

int main(int count, char** words) { return quench::cli::run_main(count, words); }
