#include "model/architecture.hpp"

#include <charconv>
#include <cmath>
#include <numbers>

#include "model/layer.hpp"
#include "model/metadata.hpp"

namespace qc::model {
namespace {

constexpr double kLargestCount = 1 << 24;
constexpr const char* kRopeDivisors = "rope_freqs.weight";

Json described(const std::string& name) {
  const Json& data = model_data("architectures");
  const Json& own = data.at(data.at("parts").contains(name) ? "parts" : "architectures").at(name);
  Json all = Json::object();
  for (const Json& like : member_of(own, "like")) all.merge_patch(described(like));
  all.merge_patch(own);
  return all;
}

// "blk.12.attn_q.weight" is of block 12, with the stem "attn_q".
struct TensorName {
  explicit TensorName(std::string_view name) {
    if (name.starts_with("blk.")) {
      const char* end = std::from_chars(name.data() + 4, name.data() + name.size(), block).ptr;
      name.remove_prefix(std::min<size_t>(end + 1 - name.data(), name.size()));
    }
    stem = name.substr(0, name.find('.'));
  }

  int64_t block = -1;
  std::string stem;
};

// YaRN leaves alone the pairs that turn 32 times within the original context, slows those that turn once or
// less by the whole factor, and blends the rest.
double yarn_share(int64_t pair, const Architecture& model) {
  const double rotary = model.number("rope.dimension_count");
  const auto pair_that_turns = [&](double times) {
    return rotary *
           std::log(model.number("rope.scaling.original_context_length") / (times * 2 * std::numbers::pi)) /
           (2 * std::log(model.number("rope.freq_base")));
  };
  const bool whole = model.settings().at("rope.scaling.yarn_truncate");
  const double first = std::max(whole ? std::floor(pair_that_turns(32)) : pair_that_turns(32), 0.0);
  const double last = std::min(whole ? std::ceil(pair_that_turns(1)) : pair_that_turns(1), rotary - 1);
  return std::clamp((static_cast<double>(pair) - first) / std::max(last - first, 1e-3), 0.0, 1.0);
}

Names traits_of(const Json& description) {
  Names traits;
  for (const auto& item : description.items()) {
    if (item.value() == true) traits.push_back(item.key());
  }
  return traits;
}

std::string architecture_names() {
  Names names;
  for (const auto& entry : model_data("architectures").at("architectures").items())
    names.push_back(entry.key());
  return join(names);
}

}  // namespace

Architecture::Architecture(const Model& model) : model_(model) {
  const auto* name = std::get_if<std::string_view>(model.checkpoint().find_value("general.architecture"));
  if (name == nullptr) refuse("it has no general.architecture; convert the model to GGUF with llama.cpp");
  name_ = *name;
  if (!model_data("architectures").at("architectures").contains(name_)) {
    refuse("the architecture " + quote(name_) + " is not supported; only " + architecture_names() + " are");
  }
  description_ = described(name_);
  read_settings();
  if (count("expert_count") > 0 && description_.contains("with_experts"))
    description_.merge_patch(Json(description_.at("with_experts")));
  derive_settings();
  read_rope();
  check_tensors();
}

void Architecture::read_settings() {
  settings_ = description_.at("optional");
  for (const checkpoint::Metadata& entry : model_.checkpoint().metadata()) {
    const std::string key(entry.key);
    if (key.starts_with(name_ + ".")) {
      read_setting(key.substr(name_.size() + 1), setting_of(entry.value));
    } else if (!matches_any(model_data("architectures").at("harmless_keys"), key)) {
      refuse("the key " + quote(key) + " is not supported, and may change what the model computes");
    }
  }
  for (const auto& required : description_.at("required").items()) {
    const std::string key = name_ + "." + required.key();
    if (!settings_.contains(required.key())) refuse("the key " + key + " is missing");
    if (required.value().is_number_integer() && settings_.at(required.key()) == 0)
      refuse(key + " must not be 0");
  }
}

// The type of a key's default is the type that it must have.
void Architecture::read_setting(const std::string& key, const Json& value) {
  const std::string full = printable(name_ + "." + key);
  const Json& like = description_.at("required").contains(key)
                         ? description_.at("required").at(key)
                         : member_of(description_.at("optional"), key.c_str());
  if (like.is_null()) {
    const Json& neutral = member_of(description_.at("neutral"), key.c_str());
    if (std::find(neutral.begin(), neutral.end(), value) != neutral.end()) return;
    refuse("the key " + full + " (" + printable(printed(value)) +
           ") is not supported, and may change what the model computes");
  }
  const bool is_list = value.is_array() && std::all_of(value.begin(), value.end(), [](const Json& item) {
                         return item.is_number_integer() || item.is_boolean();
                       });
  if (is_list && (like.is_array() || key.ends_with("_pattern"))) {
    settings_[key] = value;
  } else if (!like.is_number()) {
    if (value.type() != like.type() || like.is_array())
      refuse(full + " must be of the type " + like.type_name());
    settings_[key] = value;
  } else if (const double number = value.is_number() ? value.get<double>() : -1;
             !std::isfinite(number) || number < 0) {
    refuse(full + " must be one number, and not negative");
  } else if (like.is_number_float()) {
    settings_[key] = number;
  } else {
    if (number > kLargestCount || number != std::floor(number))
      refuse(full + " must be an integer up to 2^24");
    settings_[key] = static_cast<int64_t>(number);
  }
}

void Architecture::derive_settings() {
  const auto unless_given = [&](const char* key, int64_t value) {
    if (count(key) == 0) settings_[key] = value;
  };
  // The tensors overrule these keys, which older converters left out or got wrong.
  const auto from_tensor = [&](const char* key, const char* name, bool rows) {
    const Entry* entry = model_.find(name);
    if (entry != nullptr) settings_[key] = rows ? entry->weight_shape().rows : entry->weight_shape().cols;
  };
  const Entry* table = model_.find("token_embd.weight");
  if (table == nullptr || table->shape.size() != 2) refuse("the matrix token_embd.weight is missing");
  from_tensor("vocab_size", "token_embd.weight", true);
  from_tensor("feed_forward_length", "blk.0.ffn_down.weight", false);
  from_tensor("expert_feed_forward_length", "blk.0.ffn_down_exps.weight", false);
  from_tensor("expert_shared_feed_forward_length", "blk.0.ffn_down_shexp.weight", false);
  unless_given("feed_forward_length", count("expert_feed_forward_length"));
  unless_given("attention.head_count_kv", count("attention.head_count"));
  unless_given("attention.key_length", count("embedding_length") / count("attention.head_count"));
  const int64_t head_size = count("attention.key_length");
  unless_given("attention.value_length", head_size);
  unless_given("rope.dimension_count", head_size);
  unless_given("rope.scaling.original_context_length", count("context_length"));
  // The last blocks only draft tokens for speculative decoding.
  settings_["block_count"] = count("block_count") - count("nextn_predict_layers");
  if (count("block_count") < 1) refuse("nextn_predict_layers must be fewer than block_count");
  if (count("attention.value_length") != head_size)
    refuse("an attention.value_length that is not the key_length is not supported");
  if (head_size == 0 || count("rope.dimension_count") > head_size || count("rope.dimension_count") % 2 != 0)
    refuse("rope.dimension_count must be whole pairs within a head");
  if (count("expert_count") > 0 &&
      (count("expert_used_count") < 1 || count("expert_used_count") > count("expert_count")))
    refuse(name_ + ".expert_used_count must be from 1 to expert_count");
}

// As in llama.cpp, a factor with no type is linear.
void Architecture::read_rope() {
  rope_.scaling = settings_.at("rope.scaling.type");
  if (rope_.scaling != "none" && rope_.scaling != "linear" && rope_.scaling != "yarn")
    refuse("the RoPE scaling " + quote(rope_.scaling) + " is not supported; only linear and yarn are");
  for (const char* key : {"rope.scale_linear", "rope.scaling.factor"}) {
    if (rope_.scaling != "none" && number(key) > 0) rope_.factor = number(key);
  }
  if (rope_.factor == 1) rope_.scaling = "none";
  const bool yarn = rope_.scaling == "yarn";
  rope_.amplitude =
      number("rope.scaling.attn_factor") * (yarn && rope_.factor > 1 ? 1 + 0.1 * std::log(rope_.factor) : 1);

  const int64_t pairs = count("rope.dimension_count") / 2;
  std::vector<float> stored(pairs, 1);  // Llama 3.1 has one for each pair.
  if (const Entry* entry = model_.find(kRopeDivisors)) {
    if (entry->dtype() != QC_F32 || entry->elements() != pairs)
      refuse(kRopeDivisors + (" must be " + std::to_string(pairs)) + " values in F32");
    copy_stored(*entry->stored, stored.data(), pairs * sizeof(float));
  }
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double slowed = yarn ? yarn_share(pair, *this) : 1;
    rope_.divisors.push_back(stored[pair] / (1 - slowed + slowed / rope_.factor));
    if (!std::isfinite(rope_.divisors.back()) || rope_.divisors.back() <= 0 || number("rope.freq_base") == 0)
      refuse("the RoPE settings give a frequency that is not finite");
  }
}

bool Architecture::is_spare(const std::string& tensor) const {
  const int64_t draft = TensorName(tensor).block - count("block_count");
  return tensor == kRopeDivisors || is_named_as("harmless", tensor) ||
         (draft >= 0 && draft < count("nextn_predict_layers"));
}

void Architecture::check_tensors() const {
  for (const Entry& entry : model_.entries()) {
    const TensorName name(entry.name);
    const bool known = name.block < count("block_count") &&
                       description_.at(name.block >= 0 ? "layer" : "tensors").contains(name.stem);
    if (is_spare(entry.name)) continue;
    if (!known) refuse("the architecture " + name_ + " has no use for the tensor " + quote(entry.name));
    if (entry.name.ends_with(".scale"))
      refuse("the tensor " + quote(entry.name) +
             " scales weights that are not NVFP4 or F8_E4M3, which is not supported");
  }
}

Json describe_architecture(const Model& model) {
  const Architecture architecture(model);
  const Rope& rope = architecture.rope();
  Json known;
  for (const auto& entry : model_data("architectures").at("architectures").items())
    known[entry.key()] = traits_of(described(entry.key()));
  Names spare;
  for (const Entry& entry : model.entries()) {
    if (architecture.is_spare(entry.name)) spare.push_back(entry.name);
  }
  return {{"name", architecture.name()},
          {"description", architecture.description()},
          {"traits", traits_of(architecture.description())},
          {"known", known},
          {"settings", architecture.settings()},
          {"rope",
           {{"scaling", rope.scaling},
            {"factor", rope.factor},
            {"amplitude", rope.amplitude},
            {"divisors", rope.divisors}}},
          {"spare", spare}};
}

}  // namespace qc::model
