// Everything the manifests offer, by name. Immutable once built, so any thread may read it.
#pragma once

#include "registry/discovery.hpp"

#include <map>

namespace qc::registry {

struct Kernel {
  const Manifest* plugin = nullptr;
  const KernelEntry* entry = nullptr;
  const Operation* operation = nullptr;  // null when no manifest declares it
  std::string format;                    // with its default filled in; empty when it serves every format
  std::optional<Expression> when;
  bool usable = false;  // when not, a problem says why

  [[nodiscard]] bool available() const { return usable && entry->built; }
  [[nodiscard]] std::string full_name() const { return cat(plugin->name, "/", entry->name); }
};

template <class Thing>
struct Declared {
  const Thing* thing = nullptr;
  const Manifest* plugin = nullptr;
};

class Index {
 public:
  explicit Index(Discovery discovery);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;

  [[nodiscard]] const Discovery& discovery() const { return discovery_; }
  // In the order found.
  using Kernels = std::vector<const Kernel*>;
  [[nodiscard]] const Kernels& kernels_of(const Manifest& plugin) const { return listed_under(&plugin); }
  [[nodiscard]] const Kernels& kernels_of(const Format& format) const { return listed_under(&format); }
  [[nodiscard]] const Kernels& kernels_of(const Operation& operation) const {
    return listed_under(&operation);
  }

  // Sorted.
  [[nodiscard]] const Names& plugin_names() const { return plugin_names_; }
  [[nodiscard]] const Names& format_names() const { return format_names_; }
  [[nodiscard]] const Names& operation_names() const { return operation_names_; }

  // These throw an Error that suggests near names and lists the folders searched.
  [[nodiscard]] const Manifest& plugin(const std::string& name) const;
  [[nodiscard]] Declared<Format> format(const std::string& name, const Names& other_words = {}) const;
  [[nodiscard]] Declared<Operation> operation(const std::string& name) const;
  [[nodiscard]] const Manifest& provider_of(const std::string& interface) const;

  // By name or alias; null when there is none.
  [[nodiscard]] const Operation* find_operation(const std::string& name) const;

 private:
  void add_declarations(const Manifest& manifest);
  void add_kernels(const Manifest& manifest);
  void resolve(Kernel& kernel) const;
  void list_kernel(const Kernel& kernel);
  [[nodiscard]] const Kernels& listed_under(const void* owner) const;
  [[nodiscard]] bool is_shadowed(const Kernel& kernel) const;
  [[noreturn]] void missing(qc_status status, const char* what, const std::string& name,
                            const Names& known) const;

  Discovery discovery_;
  std::map<std::string, const Manifest*> plugins_;
  std::map<std::string, Declared<Format>> formats_;        // by lowercase name
  std::map<std::string, Declared<Operation>> operations_;  // by name and by alias
  std::map<std::string, const Manifest*> interfaces_;
  std::vector<Kernel> kernels_;
  std::map<const void*, Kernels> kernels_by_owner_;  // a plugin, a format or an operation
  Names plugin_names_;
  Names format_names_;
  Names operation_names_;
};

}  // namespace qc::registry
