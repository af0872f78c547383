// A GGUF model, read by its description in data/architectures.jsonc. Every key and tensor is accounted for.
#pragma once

#include "model/model.hpp"

namespace qc::model {

struct Rope {
  std::string scaling;  // none, linear or yarn
  double factor = 1;
  double amplitude = 1;          // of the cosines and sines
  std::vector<double> divisors;  // of each pair's frequency, the scaling included
};

class Architecture {
 public:
  // Refuses an architecture, a key or a tensor that it does not know, and sizes that do not fit together.
  explicit Architecture(const Model& model);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Json& description() const { return description_; }

  // By their keys without the prefix, with defaults and derived values filled in.
  [[nodiscard]] const Json& settings() const { return settings_; }
  [[nodiscard]] double number(const char* key) const { return settings_.at(key); }
  [[nodiscard]] int64_t count(const char* key) const { return settings_.value(key, int64_t{0}); }
  [[nodiscard]] const Rope& rope() const { return rope_; }

  // Whether a host can do without the tensor: it is harmless, or is part of rope().
  [[nodiscard]] bool is_spare(const std::string& tensor) const;

  [[noreturn]] void refuse(const std::string& cause) const { throw checkpoint::Error(model_.path(), cause); }

 private:
  void read_settings();
  void read_setting(const std::string& key, const Json& value);
  void derive_settings();
  void read_rope();
  void check_tensors() const;

  const Model& model_;
  std::string name_;
  Json description_;
  Json settings_;
  Rope rope_;
};

// What qc_checkpoint_settings gives for QC_ARCHITECTURE.
Json describe_architecture(const Model& model);

}  // namespace qc::model
