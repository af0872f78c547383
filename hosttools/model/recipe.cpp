#include "model/recipe.hpp"

#include <fnmatch.h>

namespace qc::model {
namespace {

// Small matrices that runtimes want dense, or that a little error harms much.
constexpr const char* kKeptPatterns[] = {"*bias",          "*norm*",         "*router*", "*ffn_gate_inp*",
                                         "*.gate.weight",  "*expert_gate.*", "*wpe.*",   "*pos_emb*",
                                         "*position_emb*", "*token_type*",   "*conv1d*", "*.A_log",
                                         "*.ssm_a",        "*scale"};

// By size. Their blocks are of 32, and GGUF holds them all.
constexpr const char* kFallbacks[] = {"iq4_nl", "q5_0", "q5_1", "q8_0"};

// At 6 bits, GPT-2's table alone does more harm than all its other weights do at 4.
constexpr double kLeastTiedBits = 8;
constexpr const char* kTiedFormat = "q8_0";

double bits_per_weight(const host::FormatInfo& format) {
  return 8.0 * static_cast<double>(format.block_bytes) /
         static_cast<double>(format.block_rows * format.block_length);
}

}  // namespace

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

qc_dtype dense_target(const std::string& target) {
  const qc_dtype dtype = qc_dtype_from_name(target.c_str());
  return dtype == QC_F32 || dtype == QC_F16 || dtype == QC_BF16 ? dtype : 0;
}

Recipe::Recipe(const Registry& registry, const std::string& target, std::vector<Rule> rules,
               const std::string& fallback)
    : target_(checked(registry, target)),
      rules_(std::move(rules)),
      fallback_(fallback.empty() ? "" : checked(registry, fallback)) {
  for (Rule& rule : rules_) rule.target = checked(registry, rule.target);
  for (const std::string& name : registry.list(QC_FORMAT)) {
    if (std::ranges::count(kFallbacks, name) > 0) formats_[name] = host::format_info(registry, name);
  }
}

std::string Recipe::checked(const Registry& registry, const std::string& target) {
  std::string word = target;
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (word == kKeep || dense_target(word) != 0) return word;
  const host::FormatInfo format = host::format_info(registry, target);
  if (!format.has("quantize"))
    throw Error(QC_NOT_IMPLEMENTED, "the format " + format.name + " has no encoder");
  formats_[format.name] = format;
  return format.name;
}

std::vector<std::string> Recipe::targets() const {
  std::vector<std::string> all{target_};
  for (const Rule& rule : rules_) all.push_back(rule.target);
  if (!fallback_.empty()) all.push_back(fallback_);
  return all;
}

bool Recipe::fits(const std::string& target, host::WeightShape shape) const {
  const auto found = formats_.find(target);
  return found == formats_.end() ||
         (shape.cols % found->second.block_length == 0 && shape.rows % found->second.block_rows == 0);
}

std::string Recipe::fallback_for(const std::string& target, host::WeightShape shape) const {
  std::string chosen = fallback_;
  for (const char* name : kFallbacks) {
    if (!fallback_.empty() || !formats_.contains(name)) continue;
    chosen = name;
    if (bits_per_weight(format(name)) > bits_per_weight(format(target))) break;
  }
  return !chosen.empty() && fits(chosen, shape) ? chosen : kKeep;
}

Choice Recipe::choose(const std::string& name, host::WeightShape shape, Role role) const {
  const auto fitted = [&](const std::string& wanted) {
    return fits(wanted, shape) ? Choice{wanted} : Choice{fallback_for(wanted, shape), wanted};
  };
  for (const Rule& rule : rules_) {
    if (matches(rule.pattern, name)) return fitted(rule.target);
  }
  if (std::ranges::any_of(kKeptPatterns, [&](const char* pattern) { return matches(pattern, name); }))
    return {kKeep};
  // Other tensors of three axes are convolutions.
  if (role == Role::stack && !matches("*exp*", name) && !matches("*.mlp[12]_weight", name)) return {kKeep};
  const bool coarse = formats_.contains(target_) && bits_per_weight(format(target_)) < kLeastTiedBits;
  if (role == Role::tied_table && coarse && formats_.contains(kTiedFormat) && fits(kTiedFormat, shape))
    return {kTiedFormat, "", true};
  return fitted(target_);
}

}  // namespace qc::model
