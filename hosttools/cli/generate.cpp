#include <charconv>
#include <chrono>
#include <iostream>
#include <sstream>

#include "cli/device.hpp"
#include "cli/output_files.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "generate/generator.hpp"

namespace qc::cli {
namespace {

generate::Tokens parse_tokens(std::string list) {
  std::ranges::replace_if(
      list, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
  std::istringstream words(list);
  generate::Tokens ids;
  for (std::string word; words >> word;) {
    const int64_t id = parse_integer(word, "--tokens", 0);
    if (id > INT32_MAX) throw UsageError("--tokens: " + word + " is too large for a token id");
    ids.push_back(static_cast<int32_t>(id));
  }
  if (ids.empty()) throw UsageError("--tokens needs at least one id");
  return ids;
}

double real_option(const Arguments& arguments, const std::string& name, double fallback, double most) {
  const auto text = arguments.text(name);
  if (!text) return fallback;
  double number = -1;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, number).ptr == end && number >= 0 && number <= most) return number;
  throw UsageError("--" + name + " takes a number from 0 to " + fixed(most, 0) + ", not " + quote(*text));
}

generate::Request read_request(const Arguments& arguments) {
  generate::Request request{{}, arguments.count("new-tokens", 0, 32)};
  if (!arguments.has("tokens")) throw UsageError("--tokens is required");
  for (const std::string& list : arguments.all("tokens")) request.prompts.push_back(parse_tokens(list));
  const bool draws =
      arguments.has("top-k") || arguments.has("top-p") || arguments.has("min-p") || arguments.has("seed");
  request.sampler = {real_option(arguments, "temperature", draws ? 1 : 0, 1000),
                     arguments.count("top-k", 0, 0), real_option(arguments, "top-p", 1, 1),
                     real_option(arguments, "min-p", 0, 1), arguments.count("seed", 0, 0)};
  request.ignore_end = arguments.has("ignore-eos");
  const std::string dtype = lowercase(arguments.text("dtype").value_or("f16"));
  if (dtype != "f16" && dtype != "bf16") throw UsageError(unknown_name("dtype", dtype, {"f16", "bf16"}));
  request.dtype = qc_dtype_from_name(dtype.c_str());
  const std::string activations = lowercase(arguments.text("activations").value_or("auto"));
  if (activations != "auto" && activations != "int8")
    throw UsageError(unknown_name("kind of activations", activations, {"auto", "int8"}));
  request.reads_prompts_in_int8 = activations == "int8";
  return request;
}

struct Generation {
  std::vector<generate::Tokens> tokens;
  uint64_t memory_bytes = 0;
  double load_ms = 0;
  double prefill_ms = 0;
  double decode_ms = 0;
};

Generation run_generator(generate::Generator& generator) {
  Progress progress;
  const auto timed = [&](const char* doing, const auto& work) {
    progress.step(doing);
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  Generation result{{}, generator.memory_bytes()};
  result.load_ms = timed("loading", [&] { generator.load(); });
  result.prefill_ms = timed("reading the prompt", [&] { generator.prefill(); });
  result.decode_ms = timed("generating", [&] { result.tokens = generator.decode(); });
  return result;
}

int generate_tokens(const Arguments& arguments) {
  generate::Request request = read_request(arguments);
  const Catalog catalog;
  const Placement placement = choose_device(catalog, arguments);
  const Checkpoint model(catalog.registry(), arguments.operands()[0]);
  OutputFiles logits(arguments.all("logits"), model.files());
  if (arguments.has("logits")) {
    request.take_logits = [&](std::span<const float> rows) {
      logits.append(0, {reinterpret_cast<const char*>(rows.data()), rows.size_bytes()});
    };
  }
  generate::Generator generator(catalog.registry(), model, placement.device, request);
  const Generation result = run_generator(generator);
  logits.commit();

  size_t count = 0;
  for (const generate::Tokens& tokens : result.tokens) count += tokens.size();
  const double rate = count == 0 ? 0 : static_cast<double>(count) / result.decode_ms * 1000;
  if (arguments.has("json")) {
    Json json{{"tokens", result.tokens},       {"memory_bytes", result.memory_bytes},
              {"load_ms", result.load_ms},     {"prefill_ms", result.prefill_ms},
              {"decode_ms", result.decode_ms}, {"tokens_per_second", rate}};
    placement.describe(json);
    print_json(json);
    return kSuccess;
  }
  for (const generate::Tokens& tokens : result.tokens) std::cout << join(words_of(tokens), ",") << '\n';
  std::cerr << "Loaded " << size_text(result.memory_bytes) << " in " << time_text(result.load_ms)
            << ", read the prompt in " << time_text(result.prefill_ms) << ", and made "
            << counted(count, "token") << " at " << fixed(rate, 1) << " a second, on " << placement.text()
            << '\n';
  return kSuccess;
}

}  // namespace

Command generate_command() {
  return {
      .name = "generate",
      .summary = "Run a Llama or Qwen GGUF model: token ids in, token ids out",
      .usage = "MODEL.gguf --tokens ID,ID,... [OPTIONS]",
      .operands = {"MODEL.gguf"},
      .options = {{"tokens", "ID,ID,...", "A prompt. Several make a batch, and each gets a line of output", 0,
                   true},
                  {"new-tokens", "N", "At most this many for each prompt (default 32)", 'n'},
                  {"logits", "OUT.f32", "Save the logits of every prompt token, [tokens, vocabulary]"},
                  {"temperature", "T", "0 is greedy, which is the default unless an option below is given"},
                  {"top-k", "K", "Draw among the K likeliest tokens"},
                  {"top-p", "P", "Draw among the likeliest tokens that make up this share"},
                  {"min-p", "P", "Draw among the tokens at least P times as likely as the best"},
                  {"seed", "S", "Of the draws (default 0)"},
                  {"ignore-eos", nullptr, "Go on past the model's end tokens"},
                  {"dtype", "DTYPE", "Of the activations and the cache: f16 (the default) or bf16"},
                  {"activations", "auto|int8", "int8 reads long prompts faster, and a little less exactly"},
                  kDeviceOption,
                  kJsonOption},
      .examples = {"quixi generate model.gguf --tokens 1,2,3 -n 32",
                   "quixi generate model.gguf --tokens 1,2,3 --tokens 4,5 --temperature 0.8 --top-k 40"},
      .run = generate_tokens};
}

}  // namespace qc::cli
