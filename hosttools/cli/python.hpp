// Commands that run whole models leave that to the Python package.
#pragma once

#include "support/text.hpp"

namespace qc::cli {

// A call of `main(words)` in a module of quixicore.torch. It says so when the package is missing.
struct PythonCall {
  std::string command;  // for messages
  std::string module;
  Names words;

  [[noreturn]] void replace_this_process() const;
  // Whether it succeeded. If not, it has said why.
  [[nodiscard]] bool run() const;
};

}  // namespace qc::cli
