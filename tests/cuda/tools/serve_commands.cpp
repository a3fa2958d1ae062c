// The command line, for many commands in one process: starting CUDA takes longer than most tests.
// With the one argument --serve, it reads a JSON object from each line, runs its "arguments" in its
// "folder" with the two output streams sent to the files that it names, and prints the status.
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

// The linker's names for the program's own main, and for what takes its place.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __real_main(int count, char** words);
extern "C" int __wrap_main(int count, char** words);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

void redirect(int stream, const std::string& path) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  dup2(file, stream);
  close(file);
}

int serve(const nlohmann::json& request) {
  std::filesystem::current_path(request.at("folder").get<std::string>());
  redirect(STDOUT_FILENO, request.at("stdout"));
  redirect(STDERR_FILENO, request.at("stderr"));
  auto arguments = request.at("arguments").get<std::vector<std::string>>();
  std::vector<char*> words;
  for (std::string& argument : arguments) words.push_back(argument.data());
  const int status = __real_main(static_cast<int>(words.size()), words.data());
  std::cout.flush();
  std::fflush(nullptr);
  return status;
}

}  // namespace

int __wrap_main(int count, char** words) {
  if (count != 2 || std::string_view(words[1]) != "--serve") return __real_main(count, words);
  const int answers = dup(STDOUT_FILENO);
  for (std::string line; std::getline(std::cin, line);)
    dprintf(answers, "%d\n", serve(nlohmann::json::parse(line)));
  return 0;
}
