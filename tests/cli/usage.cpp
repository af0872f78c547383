#include "quixi.hpp"

namespace qc::test {

TEST_CASE("every command has help with examples, and is in the overview") {
  const Shell shell;
  const std::string overview = shell.text("quixi --help");
  for (const std::string command :
       {"list", "info", "explain", "doctor", "coverage", "inspect", "run", "pack", "unpack", "matmul"}) {
    CHECK_CONTAINS(overview, "\n  " + command + " ");
    const std::string help = shell.text("quixi " + command + " --help");
    CHECK_CONTAINS(help, "Examples:\n  quixi " + command);
    CHECK_CONTAINS(help, "--json");
    CHECK(shell.text("quixi help " + command) == help);
  }
  const std::string version = shell.json("quixi doctor")["version"];
  CHECK(shell.text("quixi --version") == "quixi " + version + "\n");
}

TEST_CASE("bad usage exits with 2 and says what is wrong") {
  const Shell shell;
  const std::pair<const char*, const char*> cases[] = {
      {"", "Usage: quixi COMMAND"},
      {"isnpect x", "did you mean \"inspect\"?"},
      {"--json list", "Other options follow the command"},
      {"list", "plugins|formats|ops is missing"},
      {"list format", "did you mean \"formats\"?"},
      {"list ops --jsno", "did you mean \"--json\"?"},
      {"list ops --js", "unknown option"},
      {"list ops --json=yes", "does not take any arguments"},
      {"info a b", "unexpected argument \"b\""},
      {"run --format", "--format"},
      {"run --format --json", "--format"},
      {"run -m 1 -m 2", "more than once"},
      {"run -m 0", "at least 1"},
      {"run -m -3", "at least 1"},
      {"run -m 1x", "not \"1x\""},
      {"run -m 99999999999999999999", "64-bit integer"},
      {"run --dtype fp16", "did you mean \"f16\""},
      {"run --device tpu", "unknown device"},
      {"run --tensor w", "needs a FILE"},
      {"pack --cols 32 a b", "--format is required"},
      {"pack --format q4_0 a b", "--cols is required"},
      {"matmul --format q4_0 --cols 32 w x", "Y.f32 is missing"},
      {"explain qgemm --format q4_0", "qgemm needs -n N, -k K"},
      {"explain qgemm --format q4_0 -n 8 -k 32 --arch hopper", "such as sm80"},
      {"explain qgemm --format q4_0 -n 8 -k 32 --set activaton=none", "did you mean \"activation\"?"},
      {"explain qgemm --format q4_0 -n 8 -k 32 --set activation=gelu_tahn", "did you mean \"gelu_tanh\"?"}};
  for (const auto& [arguments, message] : cases)
    CHECK_CONTAINS(shell.refusal(std::string("quixi ") + arguments, 2), message);
}

TEST_CASE("a name that is not there exits with 1 and suggests near ones") {
  const Shell shell;
  CHECK_CONTAINS(shell.refusal("quixi info qgem", 1), "\"qgemm\"");
  CHECK_CONTAINS(shell.refusal("quixi run --format q40", 1), "\"q4_0\"");
  CHECK_CONTAINS(shell.refusal("quixi list ops --family quantisation", 1), "did you mean \"quantization\"?");
  CHECK_CONTAINS(shell.refusal("quixi run --device cuda:99", 1), "cannot use --device cuda:99");
}

TEST_CASE("a result that cannot be printed is a failure") {
  CHECK_CONTAINS(Shell().refusal("quixi list formats >/dev/full", 1), "cannot write to standard output");
}

TEST_CASE("quixi links no CUDA") {
  const std::string libraries = Shell().text("ldd \"$(command -v quixi)\"");
  CHECK_CONTAINS(libraries, "libquixicore");
  CHECK(libraries.find("libcu") == std::string::npos);
}

TEST_CASE("bench starts the program beside quixi with the remaining arguments") {
  const Shell shell;
  shell.text("mkdir bin && cp \"$(command -v quixi)\" bin && ln -s bin/quixi link && ln -s " +
             shell_quoted(bin_folder() / "../lib") + " lib");
  CHECK_CONTAINS(shell.refusal("./link bench", 1), "bin/quixi-bench");
  shell.write("bin/quixi-bench", "#!/bin/sh\nprintf '<%s>' \"$@\"\nexit 7\n");
  const Outcome outcome = shell.run("chmod +x bin/quixi-bench && ./link bench --help 'a b' --json");
  CHECK(outcome.status == 7);
  CHECK(outcome.out == "<--help><a b><--json>");
}

}  // namespace qc::test
