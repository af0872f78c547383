// quantize and import: a whole checkpoint, rewritten.
#include "cli/conversion_report.hpp"
#include "cli/output_files.hpp"
#include "cli/progress.hpp"
#include "cli/text.hpp"

namespace qc::cli {
namespace {

using checkpoint::Container;

// Gives an unknown format the catalog's suggestions.
std::string known_target(const Catalog& catalog, const std::string& word) {
  if (lower(word) == model::kKeep || model::dense_target(lower(word)) != 0) return lower(word);
  return field(catalog.get(QC_FORMAT, word), "name");
}

model::Recipe read_recipe(const Catalog& catalog, const Arguments& arguments, const std::string& target) {
  std::vector<model::Rule> rules;
  for (const std::string& rule : arguments.all("tensor")) {
    const size_t equals = rule.rfind('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == rule.size())
      throw UsageError("--tensor takes PATTERN=FORMAT, not " + quote(rule));
    rules.push_back({rule.substr(0, equals), known_target(catalog, rule.substr(equals + 1))});
  }
  const auto fallback = arguments.text("fallback");
  return {catalog.registry(), known_target(catalog, target), rules,
          fallback ? known_target(catalog, *fallback) : ""};
}

// A mistyped pattern would otherwise show only after the work.
void require_matches(const model::Recipe& recipe, const model::Model& source) {
  for (const model::Rule& rule : recipe.rules()) {
    const auto matched = [&](const model::Entry& entry) {
      return entry.shape.size() >= 2 && model::matches(rule.pattern, entry.name);
    };
    if (std::ranges::any_of(source.entries(), matched)) continue;
    throw Failure("--tensor: no matrix of " + source.path() + " matches " + quote(rule.pattern) +
                  "; a pattern covers the whole name, as in \"*down*\", and `quixi inspect` lists the names");
  }
}

Container output_container(const model::Model& source, const std::string& output) {
  const Container input = source.checkpoint().container();
  if (lower(output).ends_with(".safetensors")) return Container::safetensors;
  if (lower(output).ends_with(".gguf") && input != Container::gguf) {
    throw Failure(output +
                  ": only a GGUF input gives a GGUF output, which needs its tokenizer and tensor names; "
                  "name the output *.safetensors, or convert the model with llama.cpp first");
  }
  return input;
}

void add_notes(const Arguments& arguments, Container container, ConversionReport& report) {
  const auto& steps = report.conversion.steps();
  const auto count = [&](auto holds) { return std::ranges::count_if(steps, holds); };
  if (const auto again = count([](const auto& step) { return step.source->packed() && step.encoded(); })) {
    report.notes.push_back(
        counted(again, "tensor was", "tensors were") +
        " quantized already. The errors are from those values, and add to the earlier loss.");
  }
  for (const model::Step& step : steps) {
    if (!step.choice.raised) continue;
    report.notes.push_back(printable(step.source->name) + " is the output head too, so it got " + step.type +
                           ". --tensor can give it another format.");
  }
  if (arguments.has("importance")) {
    const auto without = count([](const auto& step) { return step.encoded() && !step.important; });
    if (without > 0 && count([](const auto& step) { return step.important; }) == 0)
      throw Failure(arguments.required("importance") +
                    " has the importance of none of the tensors to be quantized");
    if (without > 0)
      report.notes.push_back("The importance matrix lacks " + counted(without, "tensor") + ".");
  }
  if (container != report.model.checkpoint().container())
    report.notes.emplace_back(
        "GGUF's arrays, such as the tokenizer's, have no place in safetensors and were left out.");
}

void write_steps(OutputFiles& output, ConversionReport& report) {
  const model::FileLayout& layout = report.conversion.layout();
  const auto& steps = report.conversion.steps();
  output.reserve(0, layout.bytes);
  output.write_at(0, 0, layout.header);
  Progress progress;
  uint64_t written = 0;
  for (const model::Step& step : steps) {
    progress.begin_item(report.errors.size(), steps.size(), step.source->name);
    progress.step(step.type);
    report.errors.push_back(report.conversion.run(step, [&](uint64_t offset, std::string_view bytes) {
      output.write_at(0, offset, bytes);
      written += bytes.size();
      progress.set_done(static_cast<double>(written) / static_cast<double>(layout.bytes));
    }));
  }
  progress.step("finishing");
  output.commit();
}

int convert_model(const Arguments& arguments, const std::string& target) {
  const Catalog catalog;
  const model::Recipe recipe = read_recipe(catalog, arguments, target);
  const Placement placement =
      target == model::kKeep && recipe.rules().empty() ? Placement{} : choose_device(catalog, arguments);
  const model::Model source(catalog.registry(), arguments.operands()[0]);
  require_matches(recipe, source);
  std::vector<std::string> inputs = source.files();
  std::optional<model::Importance> importance;
  if (const auto path = arguments.text("importance")) importance.emplace(inputs.emplace_back(*path));

  const std::string& path = arguments.operands()[1];
  const Container container = output_container(source, path);
  const auto encoding_device = [&](const std::string& format) {
    const bool stays =
        arguments.has("device") || has_gpu_kernel(catalog.get(QC_FORMAT, format), "quantize", placement.arch);
    return stays ? placement.device : cpu;
  };
  const model::Conversion conversion(
      catalog.registry(), source, recipe,
      {container, importance ? &*importance : nullptr, !importance && !arguments.has("no-guess"),
       arguments.has("search"), encoding_device});
  ConversionReport report{path, source, conversion};
  add_notes(arguments, container, report);
  OutputFiles output({path}, inputs);
  write_steps(output, report);

  if (arguments.has("json")) {
    Json result = conversion_json(report);
    placement.describe(result);
    print_json(result);
    return kSuccess;
  }
  if (std::ranges::any_of(conversion.steps(), &model::Step::encoded))
    report.notes.push_back("Encoded on " + placement.text() + ".");
  print_conversion(report);
  return kSuccess;
}

}  // namespace

Command quantize_command() {
  return {
      .name = "quantize",
      .summary = "Convert a whole GGUF or safetensors model to a format",
      .usage =
          "IN OUT --format F [OPTIONS]\n\nIN is anything that `quixi inspect` takes. Wherever a format is "
          "asked for, "
          "f32, f16, bf16\nand keep will do too.",
      .operands = {"IN", "OUT"},
      .options = {{"format", "F", "For the matrices, except routers, position tables and a tied output head"},
                  {"tensor", "PATTERN=F", "For the matrices whose names match; the first rule that does wins",
                   0, true},
                  {"fallback", "F",
                   "Where K is not whole blocks (default: the next larger of iq4_nl, q5_0, q5_1 and q8_0)"},
                  {"importance", "FILE",
                   "llama.cpp's importance matrix, or safetensors with K values for each name"},
                  {"no-guess", nullptr, "Without --importance, do not favour the columns that hold outliers"},
                  {"search", nullptr, "Look for the least error, even where the format has standard bytes"},
                  kDeviceOption,
                  kJsonOption},
      .examples =
          {"quixi quantize model-f16.gguf model-q4_K.gguf --format q4_K --tensor '*ffn_down*=q6_K'",
           "quixi quantize SmolLM2-135M-Instruct/ model.safetensors --format nvfp4 --tensor '*embed*=keep'"},
      .run = [](const Arguments& arguments) {
        return convert_model(arguments, arguments.required("format"));
      }};
}

Command import_command() {
  return {.name = "import",
          .summary = "Repack a GPTQ, AWQ, compressed-tensors, HQQ, FP8, NVFP4 or MXFP4 model without loss",
          .usage = "IN OUT [OPTIONS]\n\nIN is a model's folder, or a file beside its config.json.",
          .operands = {"IN", "OUT"},
          .options = {kJsonOption},
          .examples = {"quixi import Llama-3-8B-GPTQ/ model.safetensors"},
          .run = [](const Arguments& arguments) { return convert_model(arguments, model::kKeep); }};
}

}  // namespace qc::cli
