#include "model/roles.hpp"

namespace qc::model {
namespace {

// Whether data/layouts.jsonc lists the name for the model, or for any of its parts.
bool layout_says(const Json& config, const char* kind, const std::string& name) {
  if (!config.is_object()) return false;
  const Json& layout = member_of(model_data("layouts"), text_of(config, "model_type").c_str());
  return matches_any(member_of(layout, kind), name) ||
         std::any_of(config.begin(), config.end(),
                     [&](const Json& part) { return layout_says(part, kind, name); });
}

const Json& text_setting(const Json& config, const char* key) {
  const Json& own = member_of(config, key);
  return own.is_null() ? member_of(member_of(config, "text_config"), key) : own;
}

bool has_same_bytes(const Entry& a, const Entry& b) {
  return a.stored != nullptr && b.stored != nullptr && a.origin == b.origin && a.shape == b.shape &&
         checkpoint::as_text(a.stored->data) == checkpoint::as_text(b.stored->data);
}

}  // namespace

bool is_stored_transposed(const Json& config, const Entry& entry) {
  const bool up = entry.name.ends_with(".gate_up_proj");
  // transformers takes some models' experts either way round, so the shape decides where it can.
  if (entry.shape.size() == 3 && (up || entry.name.ends_with(".down_proj")) &&
      entry.shape[1] != entry.shape[2]) {
    const Json& width = text_setting(config, "hidden_size");
    if (width == entry.shape[1] || width == entry.shape[2]) return width == entry.shape[up ? 1 : 2];
  }
  return (entry.shape.size() == 2 || entry.shape.size() == 3) &&
         layout_says(config, "transposed", entry.name);
}

Roles::Roles(const Model& model) : model_(model), gguf_names_(model.has_gguf_names()) { find_ties(); }

void Roles::find_ties() {
  const Json& config = model_.config().model;
  const Json& stated = text_setting(config, "tie_word_embeddings");
  if (stated == false) return;
  std::vector<const Entry*> tables;
  std::vector<const Entry*> heads;
  for (const Json& pattern : model_data("tensors").at("tables")) {
    for (const Entry& entry : model_.entries()) {
      if (entry.shape.size() == 2 && matches(pattern, entry.name)) tables.push_back(&entry);
    }
  }
  for (const Entry& entry : model_.entries()) {
    if (is_named_as("heads", entry.name)) heads.push_back(&entry);
  }
  if (tables.empty()) return;
  // Without a config nothing would tie them again.
  std::vector<const Entry*> others = heads;
  others.insert(others.end(), tables.begin() + 1, tables.end());
  for (const Entry* other : others) {
    if (!config.is_null() && other != tables[0] && has_same_bytes(*tables[0], *other))
      copies_[other] = tables[0];
  }
  model_.release_pages(*tables[0], UINT32_MAX);
  if (heads.empty()) tied_tables_.insert(tables.begin(), tables.end());
  if (head_is_copy()) tied_tables_.insert(tables[0]);
}

bool Roles::head_is_copy() const {
  return std::ranges::any_of(copies_,
                             [](const auto& pair) { return is_named_as("heads", pair.first->name); });
}

std::vector<std::string> Roles::names_of(const Entry& entry) const {
  std::vector names{entry.name};
  for (const auto& [copy, table] : copies_) {
    if (table == &entry) names.push_back(copy->name);
  }
  return names;
}

Role Roles::of(const Entry& entry) const {
  const size_t rank = entry.shape.size();
  if (!(entry.packed() || entry.is_float() || entry.is_fp8()) || rank < 2 || rank > 3 ||
      entry.elements() == 0)
    return Role::floats;
  const Json& config = model_.config().model;
  if (gguf_names_) {
    const Json& gguf = model_data("tensors").at("gguf");
    // To ggml, axes of one at the front do not count.
    const bool is_vector = entry.elements() == entry.shape.back();
    if (!entry.packed() &&
        (is_vector || !entry.name.ends_with(".weight") || matches_any(gguf.at("floats"), entry.name)))
      return Role::floats;
    if (matches_any(gguf.at("kept"), entry.name)) return Role::kept;
  } else if (!entry.packed() && layout_says(config, "kept", entry.name)) {
    return Role::kept;
  }
  const bool is_layer = rank == 3
                            ? is_named_as("stacks", entry.name) || layout_says(config, "stacks", entry.name)
                            : !config.contains("model_type") || is_named_as("layers", entry.name);
  if (!is_layer || is_named_as("kept", entry.name)) return Role::kept;
  return tied_tables_.contains(&entry) ? Role::tied_table : Role::matrix;
}

}  // namespace qc::model
