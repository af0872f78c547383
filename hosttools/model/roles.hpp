// What each tensor of a file is to the code that runs its model: a matrix or not, along which axis, tied to
// what.
#pragma once

#include "model/model.hpp"

namespace qc::model {

enum class Role : uint8_t {
  floats,      // No product takes it, so nothing may convert it.
  kept,        // Only a rule converts it.
  matrix,      // or a stack of experts
  tied_table,  // The embeddings are the output head too.
};

// Whether the model multiplies by it from the other side, so that its shape ends in [K, N].
bool is_stored_transposed(const Json& config, const Entry& entry);

class Roles {
 public:
  // Compares the bytes of tables and heads that may be tied.
  explicit Roles(const Model& model);

  [[nodiscard]] Role of(const Entry& entry) const;
  // Whether it only repeats a table that it is tied to.
  [[nodiscard]] bool is_copy(const Entry& entry) const { return copies_.contains(&entry); }
  // Its own name, and those of its copies.
  [[nodiscard]] std::vector<std::string> names_of(const Entry& entry) const;
  [[nodiscard]] bool head_is_copy() const;

 private:
  void find_ties();

  const Model& model_;
  bool gguf_names_;
  std::map<const Entry*, const Entry*> copies_;  // with the table that each repeats
  std::set<const Entry*> tied_tables_;
};

}  // namespace qc::model
