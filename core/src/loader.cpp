#include "loader.hpp"

#include "errors.hpp"
#include "library.hpp"
#include "registry/dtype.hpp"

#include <mutex>

namespace qc::core {
namespace {

using registry::Format;
using registry::Index;
using registry::Kernel;
using registry::Manifest;

constexpr uint64_t kMostEntries = 1 << 16;

[[noreturn]] void refuse(const auto&... pieces) { fail(QC_ADAPTER_NOT_WIRED, pieces...); }

std::string text_or(const char* text, const char* fallback = "") { return text == nullptr ? fallback : text; }

template <class Entry>
std::span<const Entry* const> checked_table(const Entry* const* entries, uint64_t count, uint32_t size,
                                            const char* what) {
  if (count > kMostEntries || (count != 0 && entries == nullptr)) {
    refuse("its table of ", count, " ", what, "s is missing or too long");
  }
  for (uint64_t i = 0; i < count; ++i) {
    if (entries[i] == nullptr || entries[i]->struct_size < size) {
      refuse(what, " ", i, " is null, or its struct_size is under ", size);
    }
  }
  return {entries, count};
}

// Both sides are maps from a phrase that identifies an entry, so any difference reads as a sentence.
template <class Entry>
class Registered {
 public:
  void add(const std::string& identity, const Entry* entry) {
    if (!entries_.try_emplace(lowercase(identity), Item{identity, entry}).second) {
      refuse("the library registers ", identity, " twice");
    }
  }

  const Entry* claim(const std::string& identity) {
    const auto found = entries_.find(lowercase(identity));
    if (found == entries_.end()) refuse("the manifest lists ", identity, ", which the library lacks");
    found->second.claimed = true;
    return found->second.entry;
  }

  void ignore(const std::string& identity) { entries_.erase(lowercase(identity)); }

  void check_all_claimed() const {
    for (const auto& [key, item] : entries_) {
      if (!item.claimed) refuse("the library registers ", item.identity, ", which the manifest lacks");
    }
  }

 private:
  struct Item {
    std::string identity;
    const Entry* entry;
    bool claimed = false;
  };
  std::map<std::string, Item> entries_;
};

void match_kernels(const Index& index, const Manifest& manifest, LoadedPlugin& plugin) {
  const auto identity = [&](const std::string& operation, std::string format, const std::string& name,
                            int32_t device_type) {
    const registry::Operation* declared = index.find_operation(operation);
    // Without the declaration, nobody knows whether the manifest's default format applies.
    if (declared == nullptr && manifest.formats.size() == 1 && format.empty())
      format = manifest.formats[0].name;
    return cat("the ", registry::device_type_name(device_type), " kernel ", quote(name), " of ",
               declared != nullptr ? declared->name : operation, format.empty() ? "" : " for ", format);
  };
  const qc_plugin& table = *plugin.table;
  Registered<qc_kernel> registered;
  for (const qc_kernel* kernel : checked_table(table.kernels, table.kernel_count, QC_KERNEL_SIZE, "kernel")) {
    const std::string name = identity(text_or(kernel->operation), text_or(kernel->format),
                                      text_or(kernel->name, "default"), kernel->device_type);
    if (kernel->plan == nullptr || kernel->run == nullptr) refuse(name, " lacks its plan or run function");
    if (kernel->device_type == QC_CUDA && table.describe_gpu == nullptr) refuse(name, " needs describe_gpu");
    registered.add(name, kernel);
  }
  for (const Kernel* kernel : index.kernels_of(manifest)) {
    const registry::KernelEntry& entry = *kernel->entry;
    if (!entry.built) continue;
    plugin.kernels[kernel] =
        registered.claim(identity(entry.operation, kernel->format, entry.name, entry.device_type));
  }
  for (const std::string& operation : manifest.left_out) {
    for (const int32_t type : {QC_CPU, QC_CUDA})
      registered.ignore(identity(operation, manifest.formats[0].name, "default", type));
  }
  registered.check_all_claimed();
}

void check_format(const Format& listed, const qc_format& code) {
  const auto compare = [&](const char* what, const std::string& in_manifest, const std::string& in_library) {
    if (in_manifest != in_library) {
      refuse("the format ", listed.name, " has ", what, " ", in_manifest, " in the manifest but ", in_library,
             " in the library");
    }
  };
  compare("block_rows", cat(listed.block_rows), cat(code.block_rows));
  compare("block_length", cat(listed.block_length), cat(code.block_length));
  compare("block_bytes", cat(listed.block_bytes), cat(code.block_bytes));
  compare("plane count", cat(listed.planes.size()), cat(code.planes == nullptr ? 0 : code.plane_count));
  for (size_t i = 0; i < listed.planes.size(); ++i)
    compare("plane", listed.planes[i].name, text_or(code.planes[i]));
  if (code.prepared_layout == QC_CANONICAL || code.prepared_bytes == nullptr) {
    refuse("the format ", listed.name, " lacks its prepared_layout or prepared_bytes");
  }
}

void match_formats(const Manifest& manifest, LoadedPlugin& plugin) {
  const qc_plugin& table = *plugin.table;
  Registered<qc_format> registered;
  for (const qc_format* format : checked_table(table.formats, table.format_count, QC_FORMAT_SIZE, "format")) {
    registered.add("the format " + text_or(format->name), format);
  }
  for (const Format& format : manifest.formats) {
    plugin.formats[&format] = registered.claim("the format " + format.name);
    check_format(format, *plugin.formats[&format]);
  }
  registered.check_all_claimed();
}

void match_interfaces(const Manifest& manifest, LoadedPlugin& plugin) {
  const qc_plugin& table = *plugin.table;
  Registered<void> registered;
  for (const qc_offer* offer :
       checked_table(table.interfaces, table.interface_count, QC_OFFER_SIZE, "interface")) {
    const std::string name = "the interface " + text_or(offer->name);
    if (offer->table == nullptr) refuse(name, " has no table");
    registered.add(name, offer->table);
  }
  for (const std::string& name : manifest.interfaces)
    plugin.interfaces[name] = registered.claim("the interface " + name);
  registered.check_all_claimed();
}

LoadedPlugin load_and_match(const Index& index, const Manifest& manifest) {
  LoadedPlugin plugin;
  if (manifest.library.empty()) return plugin;
  const EntryPoint entry = open_library(manifest.library);
  const PluginCall call;
  plugin.table = entry(&host_table());
  if (plugin.table == nullptr) refuse("it refused to start: ", call.message());

  const qc_plugin& table = *plugin.table;
  if (table.struct_size >= QC_SIZE_THROUGH(qc_plugin, abi) && table.abi != manifest.abi) {
    refuse("the library has ABI ", table.abi, ", but its manifest says ", manifest.abi,
           " and this QuixiCore speaks ", QC_PLUGIN_ABI);
  }
  if (table.struct_size < QC_PLUGIN_SIZE) {
    refuse("its qc_plugin has struct_size ", table.struct_size, ", but needs at least ", QC_PLUGIN_SIZE);
  }
  if (text_or(table.name) != manifest.name) refuse("the library calls itself ", quote(text_or(table.name)));
  match_formats(manifest, plugin);
  match_kernels(index, manifest, plugin);
  match_interfaces(manifest, plugin);
  return plugin;
}

}  // namespace

const LoadedPlugin& Loader::load(const Manifest& manifest) {
  // One lock for all registries, so that no entry point runs twice at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto found = attempts_.find(&manifest);
  if (found == attempts_.end()) {
    Attempt attempt;
    if (guard([&] { attempt.plugin = load_and_match(index_, manifest); }) != QC_OK) {
      attempt.failure = cat("the plugin ", manifest.name, " (", manifest.path, ") cannot be loaded from ",
                            manifest.library, ": ", last_error());
    }
    found = attempts_.emplace(&manifest, std::move(attempt)).first;
  }
  if (!found->second.failure.empty()) refuse(found->second.failure);
  return found->second.plugin;
}

}  // namespace qc::core
