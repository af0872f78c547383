#include "cli/device.hpp"

#include "cli/table.hpp"

namespace qc::cli {
namespace {

bool has_runtime_plugin(const Catalog& catalog) {
  const Json plugins = catalog.all(QC_PLUGIN);
  return std::any_of(plugins.begin(), plugins.end(), [](const Json& plugin) {
    return contains(words_of(member(plugin, "interfaces")), QC_RUNTIME_INTERFACE);
  });
}

int64_t gpu_ordinal(const std::string& device) {
  if (device == "cuda") return 0;
  if (device.starts_with("cuda:"))
    return parse_integer(device.substr(device.find(':') + 1), "--device cuda:N", 0);
  throw UsageError(unknown_name("device", device, {"cpu", "cuda"}));
}

}  // namespace

Gpus find_gpus(const Catalog& catalog) {
  if (!has_runtime_plugin(catalog)) {
    return {{}, "this build has no CUDA support (no plugin offers the CUDA runtime)"};
  }
  Gpus gpus;
  try {
    const qc_runtime& runtime = catalog.registry().runtime();
    int32_t count = 0;
    check(runtime.gpu_count(&count));
    for (int32_t ordinal = 0; ordinal < count; ++ordinal) {
      qc_gpu_info info{};
      info.struct_size = QC_GPU_INFO_SIZE;
      check(runtime.describe_gpu(ordinal, &info));
      gpus.devices.push_back(info);
    }
    if (count == 0) gpus.why_none = "there is no GPU";
  } catch (const Error& error) {
    return {{}, std::string("no GPU can be used: ") + error.what()};
  }
  return gpus;
}

std::string Placement::text() const {
  if (device.type == QC_CPU) return why_cpu.empty() ? "cpu" : "cpu, because " + why_cpu;
  return "cuda:" + std::to_string(device.ordinal) + " (" + gpu_name + ", sm" + std::to_string(arch) + ")";
}

void Placement::describe(Json& result) const {
  result["device"] = device.type == QC_CPU ? "cpu" : "cuda";
  if (device.type == QC_CUDA) result["gpu"] = gpu_name;
  if (!why_cpu.empty()) result["why_cpu"] = why_cpu;
}

Placement choose_device(const Catalog& catalog, const Arguments& arguments) {
  const std::string wanted = lowercase(arguments.text("device").value_or("cuda"));
  if (wanted == "cpu") return {};
  const auto ordinal = static_cast<size_t>(gpu_ordinal(wanted));
  const Gpus gpus = find_gpus(catalog);
  if (ordinal < gpus.devices.size()) {
    return {cuda(static_cast<int32_t>(ordinal)), gpus.devices[ordinal].name, gpus.devices[ordinal].arch, ""};
  }
  if (!arguments.has("device")) return {cpu, "", 0, gpus.why_none};
  throw Failure(
      "cannot use --device " + wanted + ": " +
      (gpus.devices.empty() ? gpus.why_none : "this machine has " + counted(gpus.devices.size(), "GPU")));
}

Placement choose_device(const Catalog& catalog, const Arguments& arguments, const Json& format,
                        const std::string& operation) {
  Placement placement = choose_device(catalog, arguments);
  if (arguments.has("device") || placement.device.type == QC_CPU ||
      has_gpu_kernel(format, operation, placement.arch)) {
    return placement;
  }
  return {cpu, "", 0, field(format, "name") + " has no " + operation + " kernel for " + placement.text()};
}

bool has_gpu_kernel(const Json& format, const std::string& operation, int32_t arch) {
  const Json& kernels = member(format, "kernels");
  return std::any_of(kernels.begin(), kernels.end(), [&](const Json& kernel) {
    const Json& newest = member(kernel, "max_arch");
    return field(kernel, "operation") == operation && field(kernel, "device") == "cuda" &&
           member(kernel, "min_arch") <= arch && (newest.is_null() || newest == 0 || newest >= arch);
  });
}

}  // namespace qc::cli
