#include "model/config.hpp"

#include <filesystem>

#include "checkpoint/limits.hpp"
#include "checkpoint/mapped_file.hpp"

namespace qc::model {
namespace {

constexpr int kDeepestConfig = 32;

// Where producers keep settings beside config.json.
struct SideFile {
  const char* name;
  const char* method;
  const char* section;
};
constexpr SideFile kSideFiles[] = {{"quantize_config.json", "gptq", nullptr},
                                   {"quant_config.json", "awq", nullptr},
                                   {"hf_quant_config.json", "modelopt", "quantization"},
                                   {"quantization_config.json", nullptr, nullptr}};
constexpr const char* kSettingsKeys[] = {"quantization_config", "compression_config", "quantization"};
// Two places that differ in one of these describe different weights.
constexpr const char* kDecisiveKeys[] = {
    "quant_method", "bits",       "group_size",        "sym",
    "desc_act",     "quant_algo", "checkpoint_format", "weight_block_size"};

// Python writes these, though JSON has no such words. A config with one is still worth reading.
std::string without_non_finite_words(std::string_view text) {
  std::string plain;
  bool quoted = false;
  while (!text.empty()) {
    size_t length = quoted && text[0] == '\\' ? std::min<size_t>(2, text.size()) : 1;
    std::string_view piece = text.substr(0, length);
    if (text[0] == '"') quoted = !quoted;
    if (!quoted && text.starts_with("Infinity")) length = 8, piece = "1.7976931348623157e308";
    if (!quoted && text.starts_with("NaN")) length = 3, piece = "null";
    plain += piece;
    text.remove_prefix(length);
  }
  return plain;
}

void add_settings(const Json& settings, Config& config) {
  const std::string& file = config.files.back();
  if (settings.is_null()) return;
  if (!settings.is_object()) throw checkpoint::Error(file, "the quantization settings are not a JSON object");
  if (config.quantization.is_null()) config.quantization_file = file;
  for (const char* key : kDecisiveKeys) {
    const std::string here = text_of(settings, key);
    const std::string earlier = text_of(config.quantization, key);
    if (here.empty() || earlier.empty() || lowercase(here) == lowercase(earlier)) continue;
    throw checkpoint::Error(file, std::string(key) + " is " + quote(here) + ", but " +
                                      config.quantization_file + " also gives " + quote(earlier));
  }
  for (const auto& [key, value] : settings.items()) {
    if (member_of(config.quantization, key.c_str()).is_null()) config.quantization[key] = value;
  }
}

// A model of several parts may keep them in the config of one.
void take_settings(Json& part, Config& config) {
  if (!part.is_object()) return;
  for (const char* key : kSettingsKeys) {
    if (std::string_view(key) == "quantization" && !member_of(part, key).is_object()) continue;
    add_settings(member_of(part, key), config);
    // MLX names no method, and is alone in using this key for its width and group size.
    if (std::string_view(key) == "quantization" && part[key].contains("bits") &&
        part[key].contains("group_size"))
      config.quantization.emplace("quant_method", "mlx");
    part.erase(key);
  }
  part.erase("transformers_weights");
  if (const auto fusions = part.find("fusion_config"); fusions != part.end() && fusions->is_object()) {
    fusions->erase(text_of(model_data("tensors"), "guard"));
    if (fusions->empty()) part.erase(fusions);
  }
  for (Json& inner : part) take_settings(inner, config);
}

}  // namespace

Json parse_object(std::string_view text, const std::string& what) {
  if (text.size() > checkpoint::limits::kJsonStringBytes)
    throw checkpoint::Error(
        what, checkpoint::over_limit("its size", text.size(), checkpoint::limits::kJsonStringBytes));
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kDeepestConfig)
      throw checkpoint::Error(what, checkpoint::over_limit("the nesting", depth, kDeepestConfig));
    return true;
  };
  try {
    Json parsed = Json::parse(without_non_finite_words(text), limit_depth);
    if (!parsed.is_object()) throw checkpoint::Error(what, "it is not a JSON object");
    return parsed;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw checkpoint::Error(what, "invalid JSON: " + printable(message.substr(message.find(' ') + 1)));
  }
}

Config read_config(const std::string& checkpoint_file) {
  Config config;
  const auto read = [&](const char* name) -> Json {
    const std::string path = std::filesystem::path(checkpoint_file).replace_filename(name);
    std::error_code ignored;
    // A link to nothing is a broken download, not an absent file.
    if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) return {};
    config.files.push_back(path);
    return parse_object(checkpoint::as_text(checkpoint::MappedFile(path).bytes()), path);
  };
  config.model = read("config.json");
  take_settings(config.model, config);
  for (const SideFile& side : kSideFiles) {
    const Json file = read(side.name);
    Json settings = side.section != nullptr ? member_of(file, side.section) : file;
    // Some producers write another scheme's file too, for the programs that look for it.
    const std::string stated = lowercase(text_of(config.quantization, "quant_method"));
    if (side.method != nullptr && !stated.empty() && stated != side.method) continue;
    if (settings.is_object() && side.method != nullptr) settings.emplace("quant_method", side.method);
    add_settings(settings, config);
  }
  config.generation = read("generation_config.json");
  return config;
}

Json packed_folder_config(Json model) {
  const auto guard = [](Json& part) {
    if (!member_of(part, "fusion_config").is_object()) part["fusion_config"] = Json::object();
    part["fusion_config"][text_of(model_data("tensors"), "guard")] = true;
  };
  model["quantization_config"] = {{"quant_method", "quixi"}};
  guard(model);
  // A text model's class is given this part alone.
  if (member_of(model, "text_config").is_object()) guard(model["text_config"]);
  return model;
}

bool is_quantization_file(const std::string& name) {
  return std::ranges::any_of(kSideFiles, [&](const SideFile& side) { return name == side.name; });
}

}  // namespace qc::model
