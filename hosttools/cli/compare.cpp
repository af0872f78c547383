// compare runs whole models, so the Python package does the work.
#include <unistd.h>

#include <cstring>

#include "cli/command.hpp"
#include "support/text.hpp"

namespace qc::cli {
namespace {

// Python would otherwise look for the package in the current folder first.
constexpr const char* kStart = R"(
import sys
sys.path[:] = filter(None, sys.path)
try:
    import transformers
    from quixicore.torch._comparing import main
except ImportError as error:
    sys.exit(f"quixi compare: {sys.executable} needs the package quixicore with PyTorch and transformers ({error}). "
             "In the source folder, run: pip install '.[torch]'")
main(sys.argv[1:])
)";

int hand_over(const Arguments& arguments) {
  const char* python = std::getenv("QUIXICORE_PYTHON");
  Names words{python != nullptr ? python : "python3",
              "-c",
              kStart,
              arguments.operands()[0],
              arguments.operands()[1],
              cat(arguments.count("tokens", 1, 8192)),
              cat(arguments.count("length", 2, 512))};
  for (const char* option : {"text", "tokenizer", "device"})
    words.push_back(arguments.text(option).value_or(""));
  words.emplace_back(arguments.has("json") ? "json" : "");
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  throw Failure(cat("this needs Python with the package quixicore, and cannot start ", words[0], ": ",
                    std::strerror(errno)));
}

}  // namespace

Command compare_command() {
  return {
      .name = "compare",
      .summary = "Measure how far a packed model is from the dense one: KL, top-1 agreement and perplexity",
      .usage =
          "DENSE PACKED [OPTIONS]\n\nEach is a model's file or folder, or a Hub name. It needs the Python "
          "package.",
      .operands = {"DENSE", "PACKED"},
      .options = {{"text", "FILE", "UTF-8 text to read (default: text that the dense model samples)"},
                  {"tokens", "N", "Score about this many at most (default: 8192)"},
                  {"length", "N", "Tokens in a sequence (default: 512, or the model's limit)"},
                  {"tokenizer", "NAME", "A folder or Hub name, if neither model comes with one"},
                  kDeviceOption,
                  kJsonOption},
      .examples = {"quixi compare model-f16.gguf model-Q4_K_M.gguf --text wiki.txt"},
      .run = hand_over};
}

}  // namespace qc::cli
