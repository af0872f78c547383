#include "model/config.hpp"

#include <filesystem>

#include "checkpoint/limits.hpp"
#include "checkpoint/mapped_file.hpp"

namespace qc::model {
namespace {

constexpr int kDeepestConfig = 32;

// Where producers keep their settings when config.json has none.
struct SideFile {
  const char* name;
  const char* method;
  const char* section;
};
constexpr SideFile kSideFiles[] = {{"quantize_config.json", "gptq", nullptr},
                                   {"quant_config.json", "awq", nullptr},
                                   {"hf_quant_config.json", "modelopt", "quantization"}};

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
    throw checkpoint::Error(what,
                            "invalid JSON: " + checkpoint::printable(message.substr(message.find(' ') + 1)));
  }
}

const Json& member_of(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string text_of(const Json& object, const char* key) {
  const Json& value = member_of(object, key);
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Config read_config(const std::string& checkpoint_file) {
  Config config;
  const auto read = [&](const char* name) -> Json {
    const std::string path = std::filesystem::path(checkpoint_file).replace_filename(name);
    std::error_code ignored;
    if (!std::filesystem::exists(path, ignored)) return {};
    config.files.push_back(path);
    return parse_object(checkpoint::as_text(checkpoint::MappedFile(path).bytes()), path);
  };
  const auto adopt = [&](const Json& settings) {
    if (settings.is_null() || !config.quantization.is_null()) return;
    config.quantization_file = config.files.back();
    if (!settings.is_object())
      throw checkpoint::Error(config.quantization_file, "the quantization settings are not a JSON object");
    config.quantization = settings;
  };

  config.model = read("config.json");
  for (const char* key : {"quantization_config", "compression_config"}) {
    adopt(member_of(config.model, key));
    if (config.model.is_object()) config.model.erase(key);
  }
  for (const SideFile& side : kSideFiles) {
    if (!config.quantization.is_null()) break;
    const Json file = read(side.name);
    adopt(side.section != nullptr ? member_of(file, side.section) : file);
    if (config.quantization.is_object()) config.quantization.emplace("quant_method", side.method);
  }
  return config;
}

}  // namespace qc::model
