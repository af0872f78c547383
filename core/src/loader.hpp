// Loads plugins on demand and checks that each registers exactly what its manifest says.
#pragma once

#include "registry/index.hpp"

#include <quixicore/plugin.h>

namespace qc::core {

struct LoadedPlugin {
  const qc_plugin* table = nullptr;
  std::map<const registry::Kernel*, const qc_kernel*> kernels;
  std::map<const registry::Format*, const qc_format*> formats;
  std::map<std::string, const void*> interfaces;
};

class Loader {
 public:
  explicit Loader(const registry::Index& index) : index_(index) {}

  // Thread-safe. Tries once: after a failure, each call throws the same Error.
  const LoadedPlugin& load(const registry::Manifest& manifest);

  const qc_format& format(registry::Declared<registry::Format> format) {
    return *load(*format.plugin).formats.at(format.thing);
  }

 private:
  struct Attempt {
    LoadedPlugin plugin;
    std::string failure;
  };

  const registry::Index& index_;
  std::map<const registry::Manifest*, Attempt> attempts_;
};

const qc_host& host_table();

}  // namespace qc::core
