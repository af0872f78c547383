#include "model/mix.hpp"

#include <regex>
#include <sstream>

#include "model/metadata.hpp"

namespace qc::model {
namespace {

using Traits = std::set<std::string>;

const Json& mix_data(const char* key) { return model_data("mixes").at(key); }

// GGUF's key follows the architecture's name, and may have a value for each layer. 0 when there is none.
int64_t size_of_model(const Model& model, const std::string& architecture, const char* gguf_key,
                      std::initializer_list<const char*> config_keys) {
  Json found;
  if (const checkpoint::Value* value = model.checkpoint().find_value(architecture + '.' + gguf_key))
    found = setting_of(*value);
  for (const Json* config : {&model.config().model, &member_of(model.config().model, "text_config")}) {
    for (const char* key : config_keys) found = found.is_null() ? member_of(*config, key) : found;
  }
  const Json& first = found.is_array() && !found.empty() ? found[0] : found;
  return first.is_number_integer() ? first.get<int64_t>() : 0;
}

struct Outline {
  std::string architecture;
  int64_t layers, heads, kv_heads, experts;

  explicit Outline(const Model& model) {
    const checkpoint::Value* named = model.checkpoint().find_value("general.architecture");
    const Json name = named != nullptr ? json_of(*named) : member_of(model.config().model, "model_type");
    architecture = name.is_string() ? name.get<std::string>() : "";
    layers = size_of_model(model, architecture, "block_count", {"num_hidden_layers", "n_layer"});
    heads = size_of_model(model, architecture, "attention.head_count", {"num_attention_heads", "n_head"});
    kv_heads = size_of_model(model, architecture, "attention.head_count_kv", {"num_key_value_heads"});
    experts = size_of_model(model, architecture, "expert_count",
                            {"num_local_experts", "num_experts", "n_routed_experts"});
  }

  [[nodiscard]] Traits traits() const {
    Traits all{architecture};
    if (kv_heads > 0 && heads / kv_heads >= 4) all.insert("grouped");
    if (experts >= 4) all.insert("4_or_more_experts");
    if (experts == 8) all.insert("8_experts");
    // Llama with 80 layers and no grouping is the first Llama's 65B.
    if (member_of(mix_data("70B"), architecture.c_str()) == layers &&
        (architecture != "llama" || (kv_heads > 0 && kv_heads != heads)))
      all.insert("70B");
    return all;
  }
};

// A tensor, or all the experts' tensors of one name, which GGUF would have as one.
struct Member {
  int64_t layer = -1;
  std::string name;

  explicit Member(const std::string& tensor) {
    static const std::regex layer_number(R"(\.(\d{1,9})\.)"), expert_number(R"(\.experts\.\d+\.)");
    name = std::regex_replace(tensor, expert_number, ".experts.");
    if (std::smatch found; std::regex_search(name, found, layer_number)) layer = std::stoll(found[1]);
  }

  bool operator<(const Member& other) const {
    return std::tie(layer, name) < std::tie(other.layer, other.name);
  }
};

std::string kind_of(const Entry& entry, Role role, bool has_head) {
  if (is_named_as("heads", entry.name) || role == Role::tied_table) return "head";
  if (matches_any(mix_data("extra_tables"), entry.name)) return has_head ? "table" : "head";
  if (is_named_as("tables", entry.name)) return "table";
  for (const Json& kind : mix_data("kinds")) {
    if (matches_any(kind.at(1), entry.name)) return kind.at(0);
  }
  return "other";
}

void add_place(int64_t place, int64_t count, Traits& traits) {
  const bool is_middle = place >= count / 8 && place < 7 * count / 8;
  const std::pair<const char*, bool> all[] = {{"first_2", place < 2},
                                              {"first_4", place < 4},
                                              {"first_8th", place < count / 8},
                                              {"first_16th", place < count / 16},
                                              {"middle", is_middle},
                                              {"spread", !is_middle || (place - count / 8) % 3 == 2}};
  for (const auto& [trait, holds] : all) {
    if (holds) traits.insert(trait);
  }
}

bool rule_holds(const std::string& rule, const Traits& traits) {
  std::istringstream words(rule);
  for (std::string word; words >> word;) {
    std::istringstream alternatives(word);
    bool holds = false;
    for (std::string each; std::getline(alternatives, each, '|');)
      holds = holds || (each.starts_with('!') ? !traits.contains(each.substr(1)) : traits.contains(each));
    if (!holds) return false;
  }
  return true;
}

class Mixer {
 public:
  Mixer(const Registry& registry, const std::string& name, const Model& model, bool has_importance)
      : registry_(registry),
        own_format_(mix_data("mixes").at(name).at(1)),
        outline_(model),
        traits_(outline_.traits()) {
    if (outline_.layers == 0) {
      throw checkpoint::Error(model.path(),
                              "a mix needs the number of layers, from GGUF's metadata or a config.json; "
                              "without either, give a format");
    }
    traits_.insert(name);
    if (has_importance) traits_.insert("importance");
  }

  // It is number `place` of the `count` of its kind.
  [[nodiscard]] std::string wanted(const Entry& entry, const std::string& kind, int64_t place,
                                   int64_t count) {
    if (matches_any(member_of(mix_data("spared"), outline_.architecture.c_str()), entry.name)) return kKeep;
    Traits traits = traits_;
    traits.insert(kind);
    if (matches_any(mix_data("experts"), entry.name)) traits.insert("expert");
    if (!fits(own_format_, entry)) traits.insert("ragged");
    if (place < outline_.layers / 8) traits.insert("early");
    // A layer with experts may have several of a kind.
    const int64_t layer = outline_.experts > 1 ? Member(entry.name).layer : place;
    kind == "v" ? add_place(place, count, traits) : add_place(layer, outline_.layers, traits);
    const auto [known, is_new] = by_traits_.try_emplace(traits, own_format_);
    for (const Json& rule : mix_data("rules")) {
      if (!is_new || !rule_holds(rule.at(0), traits)) continue;
      if (const std::string format = rule.at(1); !format.empty()) known->second = format;
      break;
    }
    return known->second;
  }

  [[nodiscard]] Choice fitting(const std::string& wanted, const Entry& entry, const std::string& fallback) {
    if (fits(wanted, entry)) return {wanted};
    const std::string other = fallback.empty() ? text_of(mix_data("fallbacks"), wanted.c_str()) : fallback;
    return {!other.empty() && fits(other, entry) ? other : "f16", wanted};
  }

 private:
  bool fits(const std::string& target, const Entry& entry) {
    if (target == kKeep || dense_target(target) != 0) return true;
    const auto [known, is_new] = block_lengths_.try_emplace(target);
    if (is_new) known->second = host::format_info(registry_, target).block_length;
    return entry.weight_shape().cols % known->second == 0;
  }

  const Registry& registry_;
  std::string own_format_;
  Outline outline_;
  Traits traits_;
  std::map<Traits, std::string> by_traits_;
  std::map<std::string, int64_t> block_lengths_;
};

}  // namespace

Names mix_names() {
  Names names;
  for (const auto& mix : mix_data("mixes").items()) names.push_back(mix.key());
  return names;
}

std::string find_mix(const std::string& name) {
  for (const auto& alias : mix_data("aliases").items()) {
    if (lowercase(alias.key()) == lowercase(name)) return alias.value();
  }
  for (const std::string& known : mix_names()) {
    if (lowercase(known) == lowercase(name)) return known;
  }
  return "";
}

std::string advice_on_name(const std::string& name) {
  if (const std::string mix = find_mix(name); !mix.empty())
    return "that is a mix of formats, which `quixi quantize IN OUT --mix " + mix + "` gives a whole model";
  for (const Json& entry : model_data("familiar_names")) {
    if (matches_any(entry.at(0), lowercase(name))) return entry.at(1);
  }
  return "";
}

Mix apply_mix(const Registry& registry, const std::string& name, const Model& model, const Roles& roles,
              bool has_importance, const std::string& fallback) {
  Mixer mixer(registry, name, model, has_importance);
  const bool has_head = std::ranges::any_of(model.entries(), [&](const Entry& entry) {
    return is_named_as("heads", entry.name) && !roles.is_copy(entry);
  });
  std::map<std::string, std::map<Member, std::vector<const Entry*>>> kinds;
  for (const Entry& entry : model.entries()) {
    const Role role = roles.of(entry);
    if (role != Role::floats && role != Role::kept && !roles.is_copy(entry))
      kinds[kind_of(entry, role, has_head)][Member(entry.name)].push_back(&entry);
  }
  Mix mix{mix_data("mixes").at(name).at(0), {}};
  for (const auto& [kind, members] : kinds) {
    int64_t place = 0;
    for (const auto& [member, entries] : members) {
      for (const Entry* entry : entries)
        mix.choices[entry->name] =
            mixer.fitting(mixer.wanted(*entry, kind, place, std::ssize(members)), *entry, fallback);
      ++place;
    }
  }
  return mix;
}

}  // namespace qc::model
