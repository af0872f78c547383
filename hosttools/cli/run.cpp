#include <iostream>

#include "cli/run_report.hpp"
#include "cli/table.hpp"
#include "model/model.hpp"

namespace qc::cli {
namespace {

constexpr const char* kDefaultFormat = "q4_0";
constexpr int64_t kSampleSize = 4096;
constexpr uint64_t kSampleSeed = 1;
constexpr float kSampleSigma = 0.02F;  // As in a language model.

bool has_matrix_shape(const model::Entry& tensor) {
  return (tensor.shape.size() == 2 || tensor.shape.size() == 3) && tensor.elements() > 0;
}

std::vector<RunItem> one_of_each_kind(const model::Model& model, const std::string& path) {
  std::vector<RunItem> items;
  std::map<std::string, size_t> places;
  for (const model::Entry& tensor : model.entries()) {
    if (!has_matrix_shape(tensor)) continue;
    const auto [place, added] =
        places.emplace(tensor.origin + tensor.format + shape_text(tensor.shape), items.size());
    if (added) items.push_back({&tensor, 0, {}, {}});
    items[place->second].count += tensor.shape.size() == 3 ? tensor.shape[0] : 1;
  }
  if (items.empty())
    throw Failure(path + " has " + counted(model.entries().size(), "tensor") +
                  " and no matrix to multiply by");
  return items;
}

RunItem named_item(const model::Model& model, const std::string& path, const std::string& name) {
  const model::Entry* tensor = model.find(name);
  if (tensor == nullptr) {
    std::vector<std::string> names;
    for (const model::Entry& other : model.entries()) names.push_back(other.name);
    throw Failure(path + ": " + unknown_name("tensor", name, names) +
                  "\nnote: `quixi inspect` lists the tensors");
  }
  if (!has_matrix_shape(*tensor)) {
    throw Failure(path + ": tensor " + quote(name) + " has shape " + shape_text(tensor->shape) +
                  "; only a matrix [N, K] or stacked experts [E, N, K], not empty, can be multiplied by");
  }
  return {tensor, 1, {}, {}};
}

void choose_dense_format(const Catalog& catalog, const Arguments& arguments, RunReport& report) {
  const auto is_dense = [](const RunItem& item) { return item.tensor->is_float(); };
  const auto asked = arguments.text("format");
  if (!asked && std::none_of(report.items.begin(), report.items.end(), is_dense)) return;
  report.settings.dense_format = catalog.get(QC_FORMAT, asked.value_or(kDefaultFormat));
  const auto other = std::find_if(report.items.begin(), report.items.end(), [&](const RunItem& item) {
    return item.tensor->packed() && item.tensor->format != field(report.settings.dense_format, "name");
  });
  if (!asked || other == report.items.end()) return;
  if (arguments.has("tensor")) {
    throw Failure(report.source + ": tensor " + quote(other->tensor->name) + " is stored as " +
                  other->tensor->origin + " and is used as it is; --format " + *asked +
                  " is for dense tensors");
  }
  report.notes.emplace_back("--format is for dense matrices; packed ones are used as they are stored.");
}

void measure_items(const Catalog& catalog, RunReport& report) {
  Progress progress;
  for (size_t index = 0; index < report.items.size(); ++index) {
    RunItem& item = report.items[index];
    progress.begin_item(index, report.items.size(), item.tensor->name);
    try {
      item.measured = measure(catalog, report.settings, *item.tensor, progress);
    } catch (const Unusable& reason) {
      item.why_skipped = reason.what();
    } catch (const std::runtime_error& error) {
      throw Failure(report.source + ": tensor " + quote(item.tensor->name) + ": " + error.what());
    }
  }
}

void require_a_result(const RunReport& report) {
  if (std::any_of(report.items.begin(), report.items.end(),
                  [](const RunItem& item) { return item.measured.has_value(); }))
    return;
  constexpr size_t kMostReasons = 8;
  std::vector<std::string> reasons;
  for (const RunItem& item : report.items) {
    if (reasons.size() < kMostReasons)
      reasons.push_back("tensor " + quote(item.tensor->name) + ": " + item.why_skipped);
  }
  throw Failure(report.source + (reasons.size() == 1 ? ": " : ": no matrix can be multiplied by:\n  ") +
                join(reasons, "\n  "));
}

int run_and_report(const Catalog& catalog, const Arguments& arguments, RunReport report) {
  choose_dense_format(catalog, arguments, report);
  measure_items(catalog, report);
  require_a_result(report);
  const Json result = run_json(report);
  if (arguments.has("json")) {
    print_json(result);
  } else {
    print_run(report);
  }
  if (member(result, "passed") == true) return kSuccess;
  throw Failure("a product's error is over the limit");
}

int run_matrices(const Arguments& arguments) {
  const auto name = arguments.text("tensor");
  if (name && arguments.operands().empty()) throw UsageError("--tensor needs a FILE to take it from");
  const std::string dtype = lowercase(arguments.text("dtype").value_or("f16"));
  const std::vector<std::string> dtypes{"f16", "bf16", "f32"};
  if (!contains(dtypes, dtype)) throw UsageError(unknown_name("dtype", dtype, dtypes));
  const int64_t tokens = arguments.count("tokens", 1, 1);
  const Catalog catalog;
  const RunSettings settings{
      choose_device(catalog, arguments), {}, qc_dtype_from_name(dtype.c_str()), tokens};

  if (arguments.operands().empty()) {
    const std::vector<float> values =
        host::normal_values(kSampleSize * kSampleSize, kSampleSeed, kSampleSigma);
    const checkpoint::Tensor stored{"sample",
                                    checkpoint::safetensors_type("F32"),
                                    {kSampleSize, kSampleSize},
                                    std::as_bytes(std::span(values))};
    const model::Entry sample = model::plain_entry(stored);
    return run_and_report(catalog, arguments,
                          {"the built-in seeded sample", settings, {{&sample, 1, {}, {}}}, {}});
  }
  const std::string& path = arguments.operands()[0];
  const model::Model model(catalog.registry(), path);
  return run_and_report(catalog, arguments,
                        {path,
                         settings,
                         name ? std::vector{named_item(model, path, *name)} : one_of_each_kind(model, path),
                         {}});
}

}  // namespace

Command run_command() {
  return {
      .name = "run",
      .summary = "Multiply by a checkpoint's weights, and report the error, time, GB/s and kernel",
      .usage =
          "[FILE] [OPTIONS]\n\nFILE is anything that `quixi inspect` takes. Without it a seeded sample is "
          "used.",
      .operands = {"[FILE]"},
      .options = {{"tensor", "NAME", "This tensor (default: one matrix of each type and shape)"},
                  {"format", "F", "What dense matrices are packed in (default q4_0)"},
                  {"tokens", "M", "Rows of the activations (default 1)", 'm'},
                  {"dtype", "DTYPE", "Of the activations: f16 (the default), bf16 or f32"},
                  kDeviceOption,
                  kJsonOption},
      .examples = {"quixi run", "quixi run model.gguf -m 16",
                   "quixi run model.safetensors --tensor model.layers.0.mlp.down_proj.weight --format q4_K"},
      .run = run_matrices};
}

}  // namespace qc::cli
