// The registry, with its descriptions parsed and with near names suggested for unknown ones.
#pragma once

#include <optional>
#include <quixicore/quixicore.hpp>

#include "cli/json.hpp"

namespace qc::cli {

class Catalog {
 public:
  Catalog() = default;
  // The folder is searched first.
  explicit Catalog(const std::string& folder) : registry_(std::vector{folder}) {}
  [[nodiscard]] const Registry& registry() const { return registry_; }

  [[nodiscard]] Json all(qc_subject subject) const;
  [[nodiscard]] Json discovery() const;
  // With the aliases of operations.
  [[nodiscard]] std::vector<std::string> names(qc_subject subject) const;

  [[nodiscard]] std::optional<Json> find(qc_subject subject, const std::string& name) const;
  [[nodiscard]] Json get(qc_subject subject, const std::string& name) const;

  // "" when none was, else a sentence that sends the user to `quixi doctor`.
  [[nodiscard]] std::string rejection_notice() const;
  [[noreturn]] void fail_unknown(const std::string& kind, const std::string& name,
                                 const std::vector<std::string>& known) const;

 private:
  Registry registry_;
};

const char* subject_name(qc_subject subject);

}  // namespace qc::cli
