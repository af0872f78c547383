#include "cli/python.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>

#include "cli/command.hpp"

namespace qc::cli {
namespace {

// Python would otherwise look for the package in the current folder first.
constexpr const char* kStart = R"(
import importlib, sys
sys.path[:] = filter(None, sys.path)
try:
    import transformers
    module = importlib.import_module("quixicore.torch." + sys.argv[2])
except ImportError as error:
    sys.exit(f"quixi {sys.argv[1]}: {sys.executable} needs the package quixicore with PyTorch and transformers "
             f"({error}). In the source folder, run: pip install '.[torch]'")
module.main(sys.argv[3:])
)";

}  // namespace

void PythonCall::replace_this_process() const {
  const char* python = std::getenv("QUIXICORE_PYTHON");
  Names all{python != nullptr ? python : "python3", "-c", kStart, command, module};
  all.insert(all.end(), words.begin(), words.end());
  std::vector<char*> pointers(all.size() + 1);
  for (size_t i = 0; i < all.size(); ++i) pointers[i] = all[i].data();
  execvp(pointers[0], pointers.data());
  throw Failure(cat("this needs Python with the package quixicore, and cannot start ", all[0], ": ",
                    std::strerror(errno)));
}

bool PythonCall::run() const {
  const pid_t child = fork();
  if (child < 0) throw Failure(cat("cannot start Python: ", std::strerror(errno)));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);    // It could otherwise work on for hours.
    dup2(STDERR_FILENO, STDOUT_FILENO);  // Whatever it prints must stay out of our JSON.
    try {
      replace_this_process();
    } catch (const Failure& failure) {
      std::cerr << "quixi " << command << ": " << failure.what() << '\n';
      _exit(kFailure);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) throw Failure(cat("Python was ended by a signal: ", strsignal(WTERMSIG(status))));
  return status == 0;
}

}  // namespace qc::cli
