#include <quixicore/quixicore.h>

#include <iostream>

#include "cli/command.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

std::vector<Command> all_commands() {
  return {list_command(),     info_command(),   explain_command(), doctor_command(),   coverage_command(),
          inspect_command(),  run_command(),    pack_command(),    unpack_command(),   matmul_command(),
          quantize_command(), import_command(), compare_command(), generate_command(), new_format_command(),
          verify_command(),   bench_command()};
}

std::string overview() {
  Table table;
  for (const Command& command : all_commands()) table.add({command.name, command.summary});
  return "Quantized kernels, loaded from plugins.\n\n"
         "Usage: quixi COMMAND [OPTIONS]\n       quixi COMMAND --help\n       quixi "
         "--version\n\nCommands:\n" +
         table.text("  ") +
         "\nExamples:\n  quixi run\n  quixi run model.gguf\n  quixi list formats\n  quixi info qgemm\n\n"
         "QUIXICORE_PLUGIN_PATH names more plugin folders.\n"
         "The exit status is 0 on success, 1 on a failure and 2 on bad usage.\n";
}

Command find_command(const std::string& name) {
  std::vector<std::string> names;
  for (const Command& command : all_commands()) {
    if (name == command.name) return command;
    names.emplace_back(command.name);
  }
  if (name.starts_with('-')) {
    throw UsageError(unknown_name("option", name, {"--help", "--version"}) +
                     "\nOther options follow the command.");
  }
  throw UsageError(unknown_name("command", name, names));
}

// Sets `program` to the words that a message should start with.
int dispatch(std::vector<std::string> words, std::string& program) {
  if (words.empty()) {
    std::cerr << overview();
    return kBadUsage;
  }
  if (words[0] == "--version") {
    std::cout << "quixi " << qc_version() << '\n';
    return kSuccess;
  }
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    if (words.size() == 1) {
      std::cout << overview();
      return kSuccess;
    }
    words = {words[1], "--help"};
  }
  const Command command = find_command(words[0]);
  program += " " + words[0];
  const Arguments arguments(command, {words.begin() + 1, words.end()});
  if (!arguments.has("help")) return command.run(arguments);
  std::cout << help_text(command);
  return kSuccess;
}

}  // namespace
}  // namespace qc::cli

int main(int argc, char** argv) {
  using namespace qc::cli;
  std::string program = "quixi";
  try {
    const int status = dispatch({argv + 1, argv + argc}, program);
    if (!std::cout.flush()) throw Failure("cannot write to standard output");
    return status;
  } catch (const UsageError& error) {
    std::cerr << program << ": " << error.what() << "\nTry `" << program << " --help`.\n";
    return kBadUsage;
  } catch (const std::bad_alloc&) {
    std::cerr << program << ": out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << program << ": " << error.what() << '\n';
  }
  return kFailure;
}
