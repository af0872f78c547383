#include "registry/selection.hpp"

#include "registry/dtype.hpp"

#include <set>

namespace qc::registry {
namespace {

bool serves_format(const Kernel& kernel, const Wanted& wanted) {
  return kernel.format.empty() || equal_ignoring_case(kernel.format, wanted.format);
}

bool has_wanted_name(const Kernel& kernel, const Wanted& wanted) {
  return wanted.kernel.empty() || wanted.kernel == kernel.entry->name || wanted.kernel == kernel.full_name();
}

[[noreturn]] void fail_for_want_of_kernels(const Index& index, const Wanted& wanted) {
  std::set<std::string> other_formats;
  std::set<std::string> notes;
  for (const Kernel* listed : index.kernels_of(*wanted.operation)) {
    const Kernel& kernel = *listed;
    const bool on_device = kernel.entry->device_type == wanted.device_type;
    const char* device = device_type_name(kernel.entry->device_type);
    if (!serves_format(kernel, wanted)) {
      if (on_device && kernel.available()) other_formats.insert(kernel.format);
    } else if (on_device && !kernel.usable) {
      notes.insert(cat("; discovery left out the kernel at ", kernel.plugin->locate(kernel.entry->place)));
    } else if (on_device) {
      notes.insert(cat("; the plugin ", kernel.plugin->name, " was built without ", device));
    } else if (kernel.available()) {
      notes.insert(cat("; there is one for ", device));
    }
  }
  std::string message = cat("there is no ", device_type_name(wanted.device_type), " kernel",
                            join({notes.begin(), notes.end()}, ""));
  if (notes.empty() && !other_formats.empty()) {
    message += " for this format; there is one for " + join({other_formats.begin(), other_formats.end()});
  }
  fail(QC_NOT_IMPLEMENTED, message);
}

}  // namespace

std::vector<const Kernel*> rank_kernels(const Index& index, const Wanted& wanted) {
  std::vector<const Kernel*> ranked;
  for (const Kernel* kernel : index.kernels_of(*wanted.operation)) {
    if (kernel->available() && kernel->entry->device_type == wanted.device_type &&
        serves_format(*kernel, wanted))
      ranked.push_back(kernel);
  }
  if (ranked.empty()) fail_for_want_of_kernels(index, wanted);
  std::ranges::stable_sort(ranked, std::greater(), [](const Kernel* kernel) {
    return std::pair(kernel->entry->priority, !kernel->format.empty());
  });
  if (std::ranges::none_of(ranked, [&](const Kernel* kernel) { return has_wanted_name(*kernel, wanted); })) {
    Names names;
    for (const Kernel* kernel : ranked) names.push_back(kernel->full_name());
    fail(QC_NOT_IMPLEMENTED, "there is no ", device_type_name(wanted.device_type), " kernel named ",
         quote(wanted.kernel), "; the choices are ", join(names));
  }
  return ranked;
}

std::string objection(const Kernel& kernel, const Wanted& wanted, const Bindings& planned, int32_t arch) {
  const KernelEntry& entry = *kernel.entry;
  if (!has_wanted_name(kernel, wanted)) return cat("the caller asked for ", wanted.kernel);
  if (arch != 0 && arch < entry.min_arch)
    return cat("needs sm", entry.min_arch, " or later, and the GPU is sm", arch);
  if (entry.max_arch && arch > *entry.max_arch) {
    return cat("needs sm", *entry.max_arch, " or earlier, and the GPU is sm", arch);
  }
  if (kernel.when && !kernel.when->evaluate(planned).is_true()) {
    const std::string values = show_values(wanted.operation->scope, kernel.when->values_used(), planned);
    return cat("needs ", kernel.when->text(), values.empty() ? "" : ", but ", values);
  }
  return "";
}

}  // namespace qc::registry
