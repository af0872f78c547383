#include "model/metadata.hpp"

namespace qc::model {
namespace {

std::optional<uint64_t> token_id(const checkpoint::Checkpoint& file, const std::string& kind) {
  const std::string key = "tokenizer.ggml." + kind + "_token_id";
  const checkpoint::Value* value = file.find_value(key);
  const Json id = value == nullptr ? Json() : setting_of(*value);
  // Converters write -1, or its unsigned form, for "none".
  if (!id.is_number_integer() || id.get<uint64_t>() > INT32_MAX) return {};
  return id.get<uint64_t>();
}

std::vector<uint64_t> end_tokens(const checkpoint::Checkpoint& file) {
  const Json& known = model_data("architectures").at("end_tokens");
  std::vector<uint64_t> ends;
  const auto add = [&](uint64_t id) {
    if (std::ranges::count(ends, id) == 0) ends.push_back(id);
  };
  for (const Json& kind : known.at("keys")) {
    if (const auto id = token_id(file, kind)) add(*id);
  }
  const auto* tokens = std::get_if<checkpoint::Array>(file.find_value("tokenizer.ggml.tokens"));
  if (tokens == nullptr) return ends;
  const auto texts = known.at("texts").get<std::set<std::string, std::less<>>>();
  std::map<std::string_view, uint64_t> found;
  uint64_t id = 0;
  tokens->for_each([&](const checkpoint::Value& token) {
    const auto* text = std::get_if<std::string_view>(&token);
    if (text != nullptr && texts.contains(*text)) found.emplace(*text, id);
    ++id;
  });
  // In gpt-oss's vocabulary this one ends only a message within the answer.
  if (found.contains("<|return|>") && found.contains("<|call|>")) found.erase("<|end|>");
  for (const auto& [text, own] : found) add(own);
  return ends;
}

}  // namespace

Json json_of(const checkpoint::Value& value) {
  return std::visit(
      [](const auto& held) -> Json {
        if constexpr (std::is_same_v<std::decay_t<decltype(held)>, checkpoint::Array>) {
          Json items = Json::array();
          held.for_each([&](const checkpoint::Value& item) { items.push_back(json_of(item)); });
          return items;
        } else {
          return held;
        }
      },
      value);
}

std::string printed(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json setting_of(const checkpoint::Value& value) {
  const auto* text = std::get_if<std::string_view>(&value);
  // One list at most, so that no text nests deeply.
  if (text == nullptr || text->find('{') != std::string_view::npos || std::ranges::count(*text, '[') > 1)
    return json_of(value);
  const Json parsed = Json::parse(*text, nullptr, false);
  return parsed.is_discarded() ? Json(*text) : parsed;
}

bool is_tokenizer_array(const checkpoint::Metadata& key) {
  return key.key.starts_with("tokenizer.") && std::holds_alternative<checkpoint::Array>(key.value);
}

Json gguf_generation_config(const checkpoint::Checkpoint& file) {
  Json config;
  if (const auto id = token_id(file, "bos")) config["bos_token_id"] = *id;
  if (const auto id = token_id(file, "padding")) config["pad_token_id"] = *id;
  if (const std::vector<uint64_t> ends = end_tokens(file); !ends.empty())
    config["eos_token_id"] = ends.size() == 1 ? Json(ends[0]) : Json(ends);
  return config;
}

}  // namespace qc::model
