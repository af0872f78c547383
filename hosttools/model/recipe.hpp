// Which format each tensor of a model gets.
#pragma once

#include <map>

#include "model/entry.hpp"

namespace qc::model {

// A target is a format, a dense dtype (f32, f16 or bf16), or this word.
inline constexpr const char* kKeep = "keep";

// 0 when the target is no dense dtype.
qc_dtype dense_target(const std::string& target);

struct Rule {
  std::string pattern;  // with a shell's *, ? and [...]; it must match the whole name
  std::string target;
};

enum class Role : uint8_t {
  matrix,
  stack,       // of three axes
  tied_table,  // The embeddings are the output head too.
};

struct Choice {
  std::string target;
  std::string wanted{};  // set when that did not fit the shape
  bool raised = false;   // A tied table got more bits than the main target has.
};

class Recipe {
 public:
  // Throws when a target is unknown or has no encoder. Without a fallback, each format has one of its own.
  Recipe(const Registry& registry, const std::string& target, std::vector<Rule> rules,
         const std::string& fallback);

  // For a matrix or a stack of them. The first rule that matches wins. With none, the main target applies,
  // except to norms, routers and the like.
  [[nodiscard]] Choice choose(const std::string& name, host::WeightShape shape, Role role) const;

  [[nodiscard]] const std::vector<Rule>& rules() const { return rules_; }
  [[nodiscard]] const host::FormatInfo& format(const std::string& target) const {
    return formats_.at(target);
  }
  // Those that the caller named.
  [[nodiscard]] std::vector<std::string> targets() const;

 private:
  std::string checked(const Registry& registry, const std::string& target);
  [[nodiscard]] bool fits(const std::string& target, host::WeightShape shape) const;
  [[nodiscard]] std::string fallback_for(const std::string& target, host::WeightShape shape) const;

  std::map<std::string, host::FormatInfo> formats_;
  std::string target_;
  std::vector<Rule> rules_;
  std::string fallback_;
};

bool matches(const std::string& pattern, const std::string& name);

}  // namespace qc::model
