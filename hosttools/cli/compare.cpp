// compare runs whole models, so the Python package does the work.
#include "cli/command.hpp"
#include "cli/python.hpp"

namespace qc::cli {
namespace {

int hand_over(const Arguments& arguments) {
  Names words{arguments.operands()[0], arguments.operands()[1], cat(arguments.count("tokens", 1, 8192)),
              cat(arguments.count("length", 2, 512))};
  for (const char* option : {"text", "tokenizer", "device"})
    words.push_back(arguments.text(option).value_or(""));
  words.emplace_back(arguments.has("json") ? "json" : "");
  PythonCall{"compare", "_comparing", words}.replace_this_process();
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
