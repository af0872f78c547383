#include <quixicore/sdk/plugin.hpp>

#ifdef QC_WITH_CUDA
#include <quixicore/sdk/cuda/launch.hpp>
#endif

#include <new>

namespace qc::sdk {
namespace {

const qc_host*& host_table() {
  static const qc_host* table = nullptr;
  return table;
}

template <class T>
std::vector<const T*> addresses(const std::deque<T>& items) {
  std::vector<const T*> result;
  result.reserve(items.size());
  for (const T& item : items) result.push_back(&item);
  return result;
}

qc_arg required(const Planning& planning, const char* name, int32_t kind) {
  const qc_arg arg = planning.value(name);
  if (arg.kind != kind) throw Error(QC_INVALID_ARGUMENT, std::string(name) + " must be given when planning");
  return arg;
}

}  // namespace

const qc_host& host() { return *host_table(); }

void check_host(qc_status status) {
  if (status != QC_OK) throw Error(status, host().last_error());
}

qc_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    host().set_error(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    host().set_error("out of host memory");
  } catch (const std::exception& error) {
    host().set_error(error.what());
  } catch (...) {
    host().set_error("the plugin threw something that is not an exception");
  }
  return QC_RUNTIME_ERROR;
}

Slot Planning::slot(const char* name) const {
  Slot found;
  qc_arg planned{};
  check_host(host().argument(&raw_, name, &found.index, &planned));
  return found;
}

qc_arg Planning::value(const char* name) const {
  uint32_t index = 0;
  qc_arg planned{};
  check_host(host().argument(&raw_, name, &index, &planned));
  return planned;
}

int64_t Planning::integer(const char* name) const { return required(*this, name, QC_ARG_INT).value.integer; }
double Planning::real(const char* name) const { return required(*this, name, QC_ARG_FLOAT).value.real; }
std::string Planning::text(const char* name) const {
  return required(*this, name, QC_ARG_STRING).value.string;
}

int32_t Planning::extent(const char* name) const {
  const int64_t size = integer(name);
  if (size > largest_extent) {
    throw Error(QC_INVALID_SHAPE, std::string(name) + " is " + std::to_string(size) +
                                      "; this kernel takes at most " + std::to_string(largest_extent));
  }
  return static_cast<int32_t>(size);
}

qc_dtype Planning::dtype(const char* name) const {
  // In the order of qc_dtype. A plugin does not link to the core, which has the same list.
  static constexpr std::string_view names[] = {"bool", "i8",  "u8",   "i16", "u16", "i32",  "u32", "i64",
                                               "u64",  "f16", "bf16", "f32", "f64", "e4m3", "e5m2"};
  const std::string wanted = text(name);
  const auto* found = std::find(std::begin(names), std::end(names), wanted);
  if (found == std::end(names))
    throw Error(QC_UNSUPPORTED_DTYPE, "this plugin does not know the dtype " + wanted);
  return QC_BOOL + static_cast<qc_dtype>(found - std::begin(names));
}

void Plugin::adopt(std::unique_ptr<Kernel> kernel, qc_planned& planned) {
  planned.workspace_bytes = kernel->workspace_bytes;
  planned.variant = kernel->variant.empty() ? nullptr : kernel->variant.c_str();
  planned.reason = kernel->reason.empty() ? nullptr : kernel->reason.c_str();
  planned.state = kernel.release();
}

void Plugin::add_kernel(qc_kernel kernel) {
  kernel.run = [](const void* state, const qc_call* call) {
    return guarded([&] { static_cast<const Kernel*>(state)->run(Call(*call)); });
  };
  kernel.destroy = [](void* state) { delete static_cast<Kernel*>(state); };
  kernels_.push_back(kernel);
}

void Plugin::add_format(const qc_format& format) { formats_.push_back(format); }

void Plugin::offer(const char* name, const void* table) { offers_.push_back({QC_OFFER_SIZE, name, table}); }

const qc_plugin* Plugin::enter(const qc_host* core, const char* name, void (*describe)(Plugin&)) noexcept {
  if (core->abi < QC_PLUGIN_ABI) {
    core->set_error("the plugin was built for a newer QuixiCore than this one");
    return nullptr;
  }
  struct Tables {
    Plugin plugin;
    std::vector<const qc_kernel*> kernels;
    std::vector<const qc_format*> formats;
    std::vector<const qc_offer*> offers;
    qc_plugin root{};
  };
  const qc_plugin* root = nullptr;
  guarded([&] {
    // Never freed: plans may still be destroyed while the process exits.
    static const Tables* const tables = [&] {
      host_table() = core;
      auto made = std::make_unique<Tables>();
      describe(made->plugin);
      made->kernels = addresses(made->plugin.kernels_);
      made->formats = addresses(made->plugin.formats_);
      made->offers = addresses(made->plugin.offers_);
      made->root = {QC_PLUGIN_SIZE,
                    QC_PLUGIN_ABI,
                    name,
                    made->kernels.data(),
                    made->kernels.size(),
                    made->formats.data(),
                    made->formats.size(),
                    made->offers.data(),
                    made->offers.size(),
                    nullptr};
#ifdef QC_WITH_CUDA
      made->root.describe_gpu = describe_gpu;
#endif
      return made.release();
    }();
    root = &tables->root;
  });
  return root;
}

}  // namespace qc::sdk
