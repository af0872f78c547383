#include "registry/index.hpp"

#include "registry/dtype.hpp"

#include <set>

namespace qc::registry {
namespace {

// Of each kind in one manifest; later kernels of that kind are not read. Each costs a search for a near name.
constexpr size_t kMostKernelProblems = 16;
// In all manifests together, since that search takes longer the more manifests there are.
constexpr size_t kMostProblemsWithSuggestions = 64;

template <class Map>
Names keys_of(const Map& map) {
  Names keys;
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

}  // namespace

Index::Index(Discovery discovery) : discovery_(std::move(discovery)) {
  for (const Manifest& manifest : discovery_.manifests) add_declarations(manifest);
  for (Names* names : {&plugin_names_, &format_names_, &operation_names_}) std::ranges::sort(*names);
  for (const Manifest& manifest : discovery_.manifests) add_kernels(manifest);
  for (const Kernel& kernel : kernels_) list_kernel(kernel);
}

void Index::list_kernel(const Kernel& kernel) {
  kernels_by_owner_[kernel.plugin].push_back(&kernel);
  if (kernel.operation != nullptr) kernels_by_owner_[kernel.operation].push_back(&kernel);
  if (const auto format = formats_.find(lowercase(kernel.format)); format != formats_.end())
    kernels_by_owner_[format->second.thing].push_back(&kernel);
}

const Index::Kernels& Index::listed_under(const void* owner) const {
  static const Kernels none;
  const auto found = kernels_by_owner_.find(owner);
  return found == kernels_by_owner_.end() ? none : found->second;
}

void Index::add_declarations(const Manifest& manifest) {
  const auto shadowed = [&](const std::string& where, const char* what, const std::string& name,
                            const Manifest& first) {
    discovery_.problems.push_back(
        {"shadowed", manifest.path, manifest.name,
         cat(where, ": the ", what, " ", name, " was declared first in ", first.path),
         cat("Rename the ", what, ", or remove one of the two plugins.")});
  };
  plugins_[manifest.name] = &manifest;
  plugin_names_.push_back(manifest.name);
  for (const Format& format : manifest.formats) {
    const auto [entry, added] =
        formats_.try_emplace(lowercase(format.name), Declared<Format>{&format, &manifest});
    if (added) {
      format_names_.push_back(format.name);
    } else {
      shadowed(manifest.locate(format.place), "format", format.name, *entry->second.plugin);
    }
  }
  for (const Operation& operation : manifest.operations) {
    Names names{operation.name};
    names.insert(names.end(), operation.aliases.begin(), operation.aliases.end());
    const auto taken =
        std::ranges::find_if(names, [&](const auto& name) { return operations_.contains(name); });
    if (taken != names.end()) {
      shadowed(manifest.locate(operation.place), "operation", *taken, *operations_.at(*taken).plugin);
      continue;
    }
    for (const std::string& name : names) operations_[name] = {&operation, &manifest};
    operation_names_.push_back(operation.name);
  }
  for (const std::string& name : manifest.interfaces) {
    const auto [entry, added] = interfaces_.try_emplace(name, &manifest);
    if (!added) shadowed(manifest.path, "interface", name, *entry->second);
  }
}

// A kernel that cannot be used leaves the rest of its plugin working: the plugin that declares its
// operation may simply not be installed.
void Index::add_kernels(const Manifest& manifest) {
  std::set<std::string> identities;
  std::set<std::string> reported;  // an entry for two devices has one fault
  size_t undeclared = 0;
  size_t mistaken = 0;
  for (const KernelEntry& entry : manifest.kernels) {
    Kernel& kernel = kernels_.emplace_back();
    kernel.plugin = &manifest;
    kernel.entry = &entry;
    kernel.operation = find_operation(entry.operation);
    kernel.format = entry.format;
    if (kernel.format.empty() && manifest.formats.size() == 1 && kernel.operation != nullptr &&
        kernel.operation->format_slot) {
      kernel.format = manifest.formats[0].name;
    }
    size_t& faults = kernel.operation == nullptr ? undeclared : mistaken;
    if (faults == kMostKernelProblems || is_shadowed(kernel)) continue;
    try {
      resolve(kernel);
      const std::string identity = cat("the kernel ", entry.name, " of ", kernel.operation->name, " on ",
                                       device_type_name(entry.device_type));
      if (!identities.insert(identity + " " + lowercase(kernel.format)).second) {
        throw ManifestError(entry.place, identity + " is listed twice; give each its own name");
      }
      kernel.usable = true;
    } catch (const ManifestError& error) {
      const std::string message = cat(manifest.locate(error.place), ": ", error.what());
      if (!reported.insert(message).second) continue;
      ++faults;
      discovery_.problems.push_back(
          {"rejected", manifest.path, manifest.name, message,
           "This kernel is left out. Correct its entry, or install the plugin that declares its operation."});
    }
  }
}

// Such a kernel was written for its own plugin's declaration, and another's has won.
bool Index::is_shadowed(const Kernel& kernel) const {
  const Manifest& plugin = *kernel.plugin;
  for (const Format& own : plugin.formats) {
    if (equal_ignoring_case(own.name, kernel.format) && formats_.at(lowercase(own.name)).thing != &own)
      return true;
  }
  const std::string& name = kernel.entry->operation;
  return std::ranges::any_of(plugin.operations, [&](const Operation& own) {
    return (own.name == name || std::ranges::count(own.aliases, name) != 0) && &own != kernel.operation;
  });
}

void Index::resolve(Kernel& kernel) const {
  const KernelEntry& entry = *kernel.entry;
  if (kernel.operation == nullptr) {
    const bool suggests = discovery_.problems.size() < kMostProblemsWithSuggestions;
    throw ManifestError(entry.place, cat("no manifest declares the operation ", quote(entry.operation),
                                         suggests ? suggest(entry.operation, operation_names_) : ""));
  }
  const Operation& operation = *kernel.operation;
  if (!kernel.format.empty() && !operation.format_slot) {
    throw ManifestError(entry.place,
                        cat(operation.name, " has no attribute named format to tie a kernel to"));
  }
  if (const auto found = formats_.find(lowercase(kernel.format)); found != formats_.end()) {
    kernel.format = found->second.thing->name;
  }
  if (entry.when.empty()) return;
  const Expression& when = kernel.when.emplace(entry.when, entry.when_place, operation.scope);
  if (const Mask unplanned = (when.values_used() | when.presence_used()) & ~operation.planned;
      unplanned != 0) {
    throw ManifestError(entry.when_place, cat("a kernel is chosen when planning, but each run may change ",
                                              join(operation.names_of(unplanned))));
  }
}

void Index::missing(qc_status status, const char* what, const std::string& name, const Names& known) const {
  Names folders;
  for (const Folder& folder : discovery_.folders) {
    folders.push_back(folder.exists ? folder.path : folder.path + " (missing)");
  }
  std::string message = cat("unknown ", what, " ", quote(name), suggest(name, known), " (searched ",
                            folders.empty() ? "no folders" : join(folders), ")");
  const auto& problems = discovery_.problems;
  const auto related = std::ranges::find_if(problems, [&](const Problem& problem) {
    const std::string file = lowercase(problem.file);
    const std::string stem = "/" + lowercase(name);
    return (!name.empty() && equal_ignoring_case(problem.plugin, name)) || file.ends_with(stem + ".yaml") ||
           file.ends_with(stem + ".yml");
  });
  if (related != problems.end()) {
    message += "; " + related->message;
  } else if (!problems.empty()) {
    message += cat("; discovery met ", problems.size(), " problem(s), first ", problems[0].message);
  }
  fail(status, message);
}

const Manifest& Index::plugin(const std::string& name) const {
  const auto found = plugins_.find(name);
  if (found == plugins_.end()) missing(QC_ADAPTER_NOT_WIRED, "plugin", name, plugin_names_);
  return *found->second;
}

Declared<Format> Index::format(const std::string& name, const Names& other_words) const {
  if (const auto found = formats_.find(lowercase(name)); found != formats_.end()) return found->second;
  Names known = other_words;
  known.insert(known.end(), format_names_.begin(), format_names_.end());
  missing(QC_UNSUPPORTED_FORMAT, "format", name, known);
}

Declared<Operation> Index::operation(const std::string& name) const {
  const auto found = operations_.find(name);
  if (found == operations_.end()) missing(QC_NOT_IMPLEMENTED, "operation", name, keys_of(operations_));
  return found->second;
}

const Manifest& Index::provider_of(const std::string& interface) const {
  const auto found = interfaces_.find(interface);
  if (found == interfaces_.end()) missing(QC_ADAPTER_NOT_WIRED, "interface", interface, keys_of(interfaces_));
  return *found->second;
}

const Operation* Index::find_operation(const std::string& name) const {
  const auto found = operations_.find(name);
  return found == operations_.end() ? nullptr : found->second.thing;
}

}  // namespace qc::registry
