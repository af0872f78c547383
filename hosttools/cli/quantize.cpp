// quantize and import: a whole checkpoint, rewritten.
#include "cli/calibration.hpp"
#include "cli/conversion_report.hpp"
#include "cli/destination.hpp"
#include "cli/progress.hpp"
#include "cli/table.hpp"
#include "model/mix.hpp"

namespace qc::cli {
namespace {

using checkpoint::Container;

// Gives an unknown format the catalog's suggestions.
std::string known_target(const Catalog& catalog, const std::string& word) {
  if (lowercase(word) == model::kKeep || model::dense_target(lowercase(word)) != 0) return lowercase(word);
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
void require_matches(const model::Recipe& recipe, const model::Model& source, const model::Roles& roles) {
  for (const model::Rule& rule : recipe.rules()) {
    const auto matched = [&](const model::Entry& entry) {
      const bool reached = rule.target == model::kKeep || roles.of(entry) != model::Role::floats;
      return entry.shape.size() >= 2 && model::matches(rule.pattern, entry.name) && reached;
    };
    if (std::ranges::any_of(source.entries(), matched)) continue;
    throw Failure("--tensor: no matrix of " + source.path() + " matches " + quote(rule.pattern) +
                  "; a pattern covers the whole name, as in \"*down*\", and `quixi inspect` lists the names");
  }
}

Container output_container(const model::Model& source, const std::string& output) {
  const Container input = source.checkpoint().container();
  if (lowercase(output).ends_with(".safetensors")) return Container::safetensors;
  if (lowercase(output).ends_with(".gguf") && input != Container::gguf) {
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
  if (const auto beyond = count([](const auto& step) { return step.choice.out_of_range; })) {
    report.notes.push_back(counted(beyond, "tensor has", "tensors have") +
                           " weights too large or too small for the format's scales, and took a fallback.");
  }
  if (const size_t copies = report.model.entries().size() - steps.size())
    report.notes.push_back(counted(copies, "tensor repeats", "tensors repeat") +
                           " a tied table, which is stored once.");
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
    report.notes.emplace_back("The tokenizer's arrays have no place in safetensors and were left out.");
}

void write_steps(Destination& destination, ConversionReport& report) {
  const auto& steps = report.conversion.steps();
  OutputFiles& output = destination.files();
  for (size_t file = 0; file < report.conversion.files().size(); ++file) {
    const model::FileLayout& layout = report.conversion.files()[file].layout;
    output.reserve(file, layout.bytes);
    output.write_at(file, 0, layout.header);
  }
  Progress progress;
  const auto total = static_cast<double>(output_bytes(report.conversion));
  uint64_t written = 0;
  for (const model::Step& step : steps) {
    progress.begin_item(report.errors.size(), steps.size(), step.source->name);
    progress.step(step.type);
    report.errors.push_back(
        report.conversion.run(step, [&](size_t file, uint64_t offset, std::string_view bytes) {
          output.write_at(file, offset, bytes);
          written += bytes.size();
          progress.set_done(static_cast<double>(written) / total);
        }));
  }
  progress.step("finishing");
  destination.finish(report.conversion);
}

void plan_steps(model::Conversion& conversion) {
  Progress progress;
  conversion.plan(
      [&](const model::Step& step) { progress.step("checking " + printable(step.source->name)); });
}

// With a `mix`, the target is for the tensors that it leaves.
int convert_model(const Catalog& catalog, const Arguments& arguments, const std::string& target,
                  const std::string& mix = "") {
  model::Recipe recipe = read_recipe(catalog, arguments, target);
  const bool calibrates = Calibration::is_wanted(arguments);
  const bool only_copies = target == model::kKeep && mix.empty() && recipe.rules().empty() && !calibrates;
  const Placement placement = only_copies ? Placement{} : choose_device(catalog, arguments);
  const model::Model source(catalog.registry(), arguments.operands()[0]);
  refuse_lone_shard(source);
  std::vector<std::string> inputs = source.files();
  std::optional<model::Importance> importance;
  if (const auto path = arguments.text("importance")) importance.emplace(inputs.emplace_back(*path));
  std::optional<Calibration> calibration;
  if (calibrates) calibration.emplace(arguments, source, inputs);

  std::optional<uint64_t> file_type;
  if (!mix.empty()) {
    model::Mix applied = apply_mix(catalog.registry(), mix, source, model::Roles(source),
                                   importance || calibrates, recipe.fallback());
    recipe.follow(catalog.registry(), std::move(applied.choices));
    file_type = applied.file_type;
  }

  const std::string& path = arguments.operands()[1];
  const Container container = output_container(source, path);
  const bool to_folder = names_a_folder(source, path);
  std::map<std::string, Device> devices;
  const auto encoding_device = [&](const std::string& format) {
    const auto [known, fresh] = devices.try_emplace(format, placement.device);
    if (fresh && !arguments.has("device") &&
        !has_gpu_kernel(catalog.get(QC_FORMAT, format), "quantize", placement.arch))
      known->second = cpu;
    return known->second;
  };
  model::Conversion conversion(
      catalog.registry(), source, recipe,
      {container, importance ? &*importance : nullptr, !importance && !arguments.has("no-guess"),
       arguments.has("search"), encoding_device, to_folder, file_type});
  require_matches(recipe, source, conversion.roles());
  ConversionReport report{path, source, conversion, arguments.has("dry-run")};
  std::optional<Destination> destination;
  if (!report.is_dry) destination.emplace(source, inputs, path, to_folder ? conversion.files().size() : 0);
  if (calibration && arguments.has("bits")) {
    plan_steps(conversion);
    recipe.follow(catalog.registry(), calibration->choose_formats(conversion));
  }
  plan_steps(conversion);
  if (calibration && destination) report.notes = calibration->round(conversion);
  add_notes(arguments, container, report);
  if (destination && !destination->left_out().empty())
    report.notes.push_back(
        "Other weights in the folder were not copied: " + printable(join(destination->left_out())) + ".");
  destination ? write_steps(*destination, report) : report.errors.resize(conversion.steps().size());
  if (calibration) calibration->finish();

  if (arguments.has("json")) {
    Json result = conversion_json(report);
    placement.describe(result);
    print_json(result);
    return kSuccess;
  }
  if (!report.is_dry && std::ranges::any_of(conversion.steps(), &model::Step::encoded))
    report.notes.push_back("Encoded on " + placement.text() + ".");
  print_conversion(report);
  return kSuccess;
}

int quantize_model(const Arguments& arguments) {
  if (arguments.has("format") && arguments.has("mix")) throw UsageError("give --format or --mix, not both");
  const Catalog catalog;
  if (arguments.has("bits")) {
    if (arguments.has("format") || arguments.has("mix"))
      throw UsageError(
          "--bits chooses the formats, so give no --format or --mix; --tensor can still set some");
    return convert_model(catalog, arguments, model::kKeep);
  }
  const std::string name = arguments.has("mix") ? arguments.required("mix") : arguments.required("format");
  const std::string mix = model::find_mix(name);
  if (arguments.has("mix") && mix.empty()) throw Failure(unknown_name("mix", name, model::mix_names()));
  const bool is_mix = arguments.has("mix") || (!mix.empty() && !catalog.find(QC_FORMAT, name) &&
                                               model::dense_target(lowercase(name)) == 0);
  return is_mix ? convert_model(catalog, arguments, model::kKeep, mix)
                : convert_model(catalog, arguments, name);
}

}  // namespace

Command quantize_command() {
  return {
      .name = "quantize",
      .summary = "Convert a whole GGUF or safetensors model to a format",
      .usage =
          "IN OUT --format F|--mix NAME|--bits B [OPTIONS]\n\nIN is anything that `quixi inspect` takes. OUT "
          "is a "
          "file, or a folder that transformers loads.\nWherever a format is asked for, f32, f16, bf16 and "
          "keep will "
          "do too.\n--calibrate and --bits need the Python package.",
      .operands = {"IN", "OUT"},
      .options =
          {{"format", "F", "For the matrices, except routers, position tables and a tied output head"},
           {"mix", "NAME", "One of llama.cpp's mixes of formats, such as Q4_K_M"},
           {"bits", "B", "Calibrate, and choose the formats that do least harm within B bits a weight"},
           {"calibrate", "[TEXT]",
            "Round by what the layers see on a UTF-8 text (default: one that the model samples)"},
           {"tokens", "N", "Calibrate on this many at most (default: 32768, or 8 times the largest K)"},
           {"tokenizer", "NAME", "A folder or Hub name, for the text, if the model comes with none"},
           {"write-importance", "FILE", "Also write llama.cpp's importance matrix, from the calibration"},
           {"tensor", "PATTERN=F", "For the matrices whose names match; the first rule that does wins", 0,
            true},
           {"fallback", "F",
            "Where K is not whole blocks (default: the next larger of iq4_nl, q5_0, q5_1 and q8_0)"},
           {"importance", "FILE",
            "llama.cpp's importance matrix, or safetensors with K values for each name"},
           {"no-guess", nullptr, "Without --importance, do not favour the columns that hold outliers"},
           {"search", nullptr, "Look for the least error, even where the format has standard bytes"},
           {"dry-run", nullptr, "Print each tensor's format and the size, and write nothing"},
           kDeviceOption,
           kJsonOption},
      .examples = {"quixi quantize model-f16.gguf model-Q4_K_M.gguf --mix Q4_K_M",
                   "quixi quantize model-f16.gguf model.gguf --bits 4.3 --calibrate wiki.txt",
                   "quixi quantize model-f16.gguf model-q4_K.gguf --format q4_K --tensor '*ffn_down*=q6_K'",
                   "quixi quantize SmolLM2-135M-Instruct/ packed/ --format nvfp4 --tensor '*embed*=keep'"},
      .run = quantize_model};
}

Command import_command() {
  return {
      .name = "import",
      .summary =
          "Repack a GPTQ, AWQ, compressed-tensors, HQQ, bitsandbytes, MLX, FP8 or FP4 model without loss",
      .usage =
          "IN OUT [OPTIONS]\n\nIN is a model's folder, or a file beside its config.json. OUT is a file "
          "or a folder.",
      .operands = {"IN", "OUT"},
      .options = {kJsonOption},
      .examples = {"quixi import Llama-3-8B-GPTQ/ model.safetensors"},
      .run = [](const Arguments& arguments) { return convert_model(Catalog(), arguments, model::kKeep); }};
}

}  // namespace qc::cli
