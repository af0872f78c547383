// llama.cpp's mixes, such as Q4_K_M: a format for each tensor, by its kind and its layer. See
// data/mixes.jsonc.
#pragma once

#include "model/recipe.hpp"

namespace qc::model {

// As llama.cpp spells it, whatever the case. Empty when there is no such mix.
std::string find_mix(const std::string& name);
Names mix_names();

// What to do in place of asking for a format of this name. Empty unless it is a mix's, or one that other
// tools use.
std::string advice_on_name(const std::string& name);

struct Mix {
  uint64_t file_type;                     // GGUF's number for it
  std::map<std::string, Choice> choices;  // for each tensor that the roles let it convert
};

// A `fallback` replaces the mix's own. `name` is one that find_mix() gave.
Mix apply_mix(const Registry& registry, const std::string& name, const Model& model, const Roles& roles,
              bool has_importance, const std::string& fallback);

}  // namespace qc::model
