// Which format each tensor of a model gets.
#pragma once

#include "model/magnitudes.hpp"
#include "model/roles.hpp"

namespace qc::model {

// A target is a format, a dense dtype (f32, f16 or bf16), or this word.
inline constexpr const char* kKeep = "keep";

// 0 when the target is no dense dtype.
qc_dtype dense_target(const std::string& target);

struct Rule {
  std::string pattern;
  std::string target;
};

// A matrix, or a stack of them.
struct Candidate {
  std::vector<std::string> names;  // several when it is tied
  host::WeightShape shape;
  Role role = Role::matrix;
  std::optional<Magnitudes> magnitudes{};  // Without them, any format is taken to hold it.
  bool with_tensor_scale = true;           // The output can store one.
};

struct Choice {
  std::string target;
  std::string wanted{};       // set when that was not possible
  bool out_of_range = false;  // The cause was the weights' size, not their shape.
  bool raised = false;        // A tied table got more bits than the main target has.
};

class Recipe {
 public:
  // Throws when a target is unknown or has no encoder. Without a fallback, each format has one of its own.
  Recipe(const Registry& registry, const std::string& target, std::vector<Rule> rules,
         const std::string& fallback);

  // These take the place of the main target, by the tensor's name.
  void follow(const Registry& registry, std::map<std::string, Choice> choices);

  // The first rule that matches any of the names wins. With none, the role decides.
  [[nodiscard]] Choice choose(const Candidate& candidate) const;

  // Whether neither a rule nor its role decides.
  [[nodiscard]] bool leaves_open(const Candidate& candidate) const;
  // Whether it is whole blocks, within the range of the format's scales.
  [[nodiscard]] bool can_hold(const host::FormatInfo& format, const Candidate& candidate) const;

  [[nodiscard]] const std::vector<Rule>& rules() const { return rules_; }
  [[nodiscard]] const std::string& fallback() const { return fallback_; }
  // Those that the caller named.
  [[nodiscard]] std::vector<std::string> targets() const;

 private:
  std::string checked(const Registry& registry, const std::string& target);
  [[nodiscard]] const Rule* rule_for(const Candidate& candidate) const;
  [[nodiscard]] bool fits(const std::string& target, host::WeightShape shape) const;
  [[nodiscard]] bool holds(const std::string& target, const Candidate& candidate) const;
  [[nodiscard]] Choice possible(const std::string& wanted, const Candidate& candidate) const;

  std::map<std::string, host::FormatInfo> formats_;
  std::string target_;
  std::vector<Rule> rules_;
  std::string fallback_;
  std::map<std::string, Choice> by_name_;
  mutable ScaleRange range_;
};

}  // namespace qc::model
