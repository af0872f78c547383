#include "model/recipe.hpp"

#include "model/mix.hpp"

namespace qc::model {
namespace {

// By size. Their blocks are of 32, and GGUF holds them all.
constexpr const char* kFallbacks[] = {"iq4_nl", "q5_0", "q5_1", "q8_0"};

// At 6 bits, GPT-2's table alone does more harm than all its other weights do at 4.
constexpr double kLeastTiedBits = 8;
constexpr const char* kTiedFormat = "q8_0";

// Below this, f16's subnormal numbers keep fewer bits than bf16 has.
constexpr double kLeastF16Rms = 0x1p-17;

double bits_per_weight(const host::FormatInfo& format) {
  return 8.0 * static_cast<double>(format.block_bytes) /
         static_cast<double>(format.block_rows * format.block_length);
}

bool is_whole_blocks(const host::FormatInfo& format, host::WeightShape shape) {
  return shape.cols % format.block_length == 0 && shape.rows % format.block_rows == 0;
}

}  // namespace

qc_dtype dense_target(const std::string& target) {
  const qc_dtype dtype = qc_dtype_from_name(target.c_str());
  return dtype == QC_F32 || dtype == QC_F16 || dtype == QC_BF16 ? dtype : 0;
}

Recipe::Recipe(const Registry& registry, const std::string& target, std::vector<Rule> rules,
               const std::string& fallback)
    : target_(checked(registry, target)),
      rules_(std::move(rules)),
      fallback_(fallback.empty() ? "" : checked(registry, fallback)),
      range_(registry) {
  for (Rule& rule : rules_) rule.target = checked(registry, rule.target);
  for (const std::string& name : registry.list(QC_FORMAT)) {
    if (std::ranges::count(kFallbacks, name) > 0) formats_[name] = host::format_info(registry, name);
  }
}

std::string Recipe::checked(const Registry& registry, const std::string& target) {
  std::string word = lowercase(target);
  if (word == kKeep || dense_target(word) != 0) return word;
  const char* described = nullptr;
  if (qc_describe(registry.get(), QC_FORMAT, target.c_str(), &described) != QC_OK &&
      !advice_on_name(target).empty())
    throw Error(QC_UNSUPPORTED_FORMAT, cat("unknown format ", quote(target), "; ", advice_on_name(target)));
  const host::FormatInfo format = host::format_info(registry, target);
  if (!format.has("quantize"))
    throw Error(QC_NOT_IMPLEMENTED, "the format " + format.name + " has no encoder");
  formats_[format.name] = format;
  return format.name;
}

void Recipe::follow(const Registry& registry, std::map<std::string, Choice> choices) {
  by_name_ = std::move(choices);
  for (const auto& [name, choice] : by_name_) {
    if (!formats_.contains(choice.target)) checked(registry, choice.target);
  }
}

std::vector<std::string> Recipe::targets() const {
  std::vector<std::string> all{target_};
  for (const Rule& rule : rules_) all.push_back(rule.target);
  if (!fallback_.empty()) all.push_back(fallback_);
  return all;
}

bool Recipe::fits(const std::string& target, host::WeightShape shape) const {
  const auto found = formats_.find(target);
  return found == formats_.end() || is_whole_blocks(found->second, shape);
}

bool Recipe::holds(const std::string& target, const Candidate& candidate) const {
  if (!candidate.magnitudes) return true;
  const auto [peak, rms] = *candidate.magnitudes;
  if (dense_target(target) == QC_F16) return peak == 0 || rms >= kLeastF16Rms;
  const auto found = formats_.find(target);
  return found == formats_.end() ||
         range_.holds(found->second, *candidate.magnitudes, candidate.with_tensor_scale);
}

Choice Recipe::possible(const std::string& wanted, const Candidate& candidate) const {
  const bool whole_blocks = fits(wanted, candidate.shape);
  if (whole_blocks && holds(wanted, candidate)) return {wanted};
  std::string other = fallback_;
  for (const char* name : kFallbacks) {
    if (!fallback_.empty() || !formats_.contains(name) || !formats_.contains(wanted)) continue;
    other = name;
    if (bits_per_weight(formats_.at(name)) > bits_per_weight(formats_.at(wanted))) break;
  }
  const bool serves = !other.empty() && fits(other, candidate.shape) && holds(other, candidate);
  return {serves ? other : kKeep, wanted, whole_blocks};
}

bool Recipe::can_hold(const host::FormatInfo& format, const Candidate& candidate) const {
  return is_whole_blocks(format, candidate.shape) &&
         (!candidate.magnitudes || range_.holds(format, *candidate.magnitudes, candidate.with_tensor_scale));
}

const Rule* Recipe::rule_for(const Candidate& candidate) const {
  for (const Rule& rule : rules_) {
    const auto matched = [&](const std::string& name) { return matches(rule.pattern, name); };
    if (std::ranges::any_of(candidate.names, matched)) return &rule;
  }
  return nullptr;
}

bool Recipe::leaves_open(const Candidate& candidate) const {
  return candidate.role != Role::floats && candidate.role != Role::kept && rule_for(candidate) == nullptr;
}

Choice Recipe::choose(const Candidate& candidate) const {
  if (candidate.role == Role::floats) return {kKeep};
  if (const Rule* rule = rule_for(candidate)) return possible(rule->target, candidate);
  if (candidate.role == Role::kept) return {kKeep};
  if (const auto found = by_name_.find(candidate.names.at(0)); found != by_name_.end()) {
    const Choice choice = possible(found->second.target, candidate);
    return choice.wanted.empty() ? found->second : choice;
  }
  const bool coarse = formats_.contains(target_) && bits_per_weight(formats_.at(target_)) < kLeastTiedBits;
  if (candidate.role == Role::tied_table && coarse && formats_.contains(kTiedFormat) &&
      fits(kTiedFormat, candidate.shape) && holds(kTiedFormat, candidate))
    return {.target = kTiedFormat, .raised = true};
  return possible(target_, candidate);
}

}  // namespace qc::model
