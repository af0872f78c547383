// Output is written as it goes, since an array or the tensor list may be too long to hold as a JSON tree.
#include <charconv>
#include <iostream>

#include "checkpoint/checkpoint.hpp"
#include "cli/command.hpp"
#include "cli/json.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

using checkpoint::Checkpoint;

// A float's own shortest digits, where widening it would turn 1e-05 into 9.999999747378752e-06.
double with_same_digits(float number) {
  char digits[32];
  double wide = number;
  std::from_chars(digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr, wide);
  return wide;
}

struct ScalarJson {
  Json operator()(float number) const { return with_same_digits(number); }
  Json operator()(std::string_view text) const { return std::string(text); }
  Json operator()(const checkpoint::Array& /*array*/) const { return nullptr; }
  Json operator()(auto number) const { return number; }
};

void write_json_value(const checkpoint::Value& value) {
  const auto* array = std::get_if<checkpoint::Array>(&value);
  if (array == nullptr) {
    std::cout << json_text(std::visit(ScalarJson(), value));
    return;
  }
  const char* separator = "";
  std::cout << '[';
  array->for_each([&](const checkpoint::Value& element) {
    std::cout << std::exchange(separator, ",");
    write_json_value(element);
  });
  std::cout << ']';
}

void write_checkpoint_json(const Checkpoint& model) {
  const bool gguf = model.container() == checkpoint::Container::gguf;
  Json files = Json::array();
  for (const auto& file : model.files()) files.push_back(file.path());
  std::cout << "{\n  \"container\": " << (gguf ? "\"gguf\"" : "\"safetensors\"")
            << ",\n  \"version\": " << (gguf ? std::to_string(model.version()) : "null")
            << ",\n  \"byte_order\": " << (model.big_endian() ? "\"big\"" : "\"little\"")
            << ",\n  \"files\": " << json_text(files) << ",\n  \"metadata\": {";
  const char* separator = "";
  for (const auto& entry : model.metadata()) {
    std::cout << std::exchange(separator, ",") << "\n    " << json_text(std::string(entry.key)) << ": ";
    write_json_value(entry.value);
  }
  std::cout << "\n  },\n  \"tensors\": [";
  separator = "";
  for (const auto& tensor : model.tensors()) {
    const Json entry{
        {"name", tensor.name},   {"type", std::string(tensor.type->name)},
        {"shape", tensor.shape}, {"bytes", tensor.data.size()},
        {"file", tensor.file},   {"offset", tensor.data.data() - model.files()[tensor.file].bytes().data()}};
    std::cout << std::exchange(separator, ",") << "\n    " << json_text(entry);
  }
  std::cout << "\n  ]\n}\n";
}

std::string value_summary(const checkpoint::Value& value, size_t longest_text = 80) {
  if (const auto* text = std::get_if<std::string_view>(&value))
    return '"' + printable(*text, longest_text) + '"';
  const auto* array = std::get_if<checkpoint::Array>(&value);
  if (array == nullptr) {
    const Json scalar = std::visit(ScalarJson(), value);
    const std::string text = json_text(scalar);
    return text == "null" ? fixed(scalar.get<double>(), 0) : text;  // JSON has no NaN or infinity.
  }
  constexpr uint64_t kShown = 4;
  std::vector<std::string> first;
  array->for_each([&](const checkpoint::Value& element) { first.push_back(value_summary(element, 20)); },
                  kShown);
  if (array->size > kShown) first.emplace_back("...");
  return std::to_string(array->size) + " x " + std::string(array->element_type_name()) + " [" + join(first) +
         "]";
}

void print_tensors(const Checkpoint& model) {
  struct Total {
    uint64_t tensors = 0;
    uint64_t bytes = 0;
  };
  std::map<std::string_view, Total> totals;
  Table tensors({"NAME", "TYPE", "SHAPE", ">SIZE"});
  for (const auto& tensor : model.tensors()) {
    tensors.add({tensor.name, std::string(tensor.type->name), shape_text(tensor.shape),
                 size_text(tensor.data.size())});
    ++totals[tensor.type->name].tensors;
    totals[tensor.type->name].bytes += tensor.data.size();
  }
  print_section("Tensors (shapes are row-major)", tensors);
  Table types({"TYPE", ">TENSORS", ">SIZE"});
  for (const auto& [type, total] : totals)
    types.add({std::string(type), std::to_string(total.tensors), size_text(total.bytes)});
  print_section("Totals", types);
}

void print_checkpoint(const std::string& path, const Checkpoint& model) {
  const bool gguf = model.container() == checkpoint::Container::gguf;
  std::cout << path << ": " << (gguf ? "GGUF v" + std::to_string(model.version()) : "safetensors")
            << (model.big_endian() ? ", big-endian, " : ", ") << counted(model.files().size(), "file") << ", "
            << counted(model.metadata().size(), "key") << ", " << counted(model.tensors().size(), "tensor")
            << '\n';
  Table metadata;
  for (const auto& entry : model.metadata()) metadata.add({printable(entry.key), value_summary(entry.value)});
  print_section("Metadata", metadata);
  if (!model.tensors().empty()) print_tensors(model);
}

int inspect_checkpoint(const Arguments& arguments) {
  const Checkpoint model(arguments.operands()[0]);
  if (arguments.has("json")) {
    write_checkpoint_json(model);
  } else {
    print_checkpoint(arguments.operands()[0], model);
  }
  return kSuccess;
}

}  // namespace

Command inspect_command() {
  return {
      .name = "inspect",
      .summary = "Show the metadata and tensors of a GGUF or safetensors checkpoint",
      .usage =
          "FILE [OPTIONS]\n\nFILE may also be any part of a split GGUF, a shard index or a model's folder.",
      .operands = {"FILE"},
      .options = {kJsonOption},
      .examples = {"quixi inspect model.gguf", "quixi inspect SmolLM2-135M-Instruct/ --json"},
      .run = inspect_checkpoint};
}

}  // namespace qc::cli
