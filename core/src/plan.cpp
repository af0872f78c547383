// The second half of planning: trying the ranked kernels until one is ready.
#include "plan.hpp"

#include "registry/selection.hpp"
#include "settings.hpp"
#include "shapes.hpp"

namespace qc::core {
namespace {

using registry::Kernel;

constexpr int kKiB = 1 << 10;
constexpr int kMiB = 1 << 20;
constexpr uint64_t kGiB = 1 << 30;

constexpr std::array<qc_gpu_info, 6> kTypicalGpus{{
    {QC_GPU_INFO_SIZE, 80, 108, 163 * kKiB, 164 * kKiB, 40 * kMiB, 80 * kGiB, "A100"},
    {QC_GPU_INFO_SIZE, 86, 82, 99 * kKiB, 100 * kKiB, 6 * kMiB, 24 * kGiB, "RTX 3090"},
    {QC_GPU_INFO_SIZE, 89, 128, 99 * kKiB, 100 * kKiB, 72 * kMiB, 24 * kGiB, "RTX 4090"},
    {QC_GPU_INFO_SIZE, 90, 132, 227 * kKiB, 228 * kKiB, 50 * kMiB, 80 * kGiB, "H100"},
    {QC_GPU_INFO_SIZE, 100, 148, 227 * kKiB, 228 * kKiB, 126 * kMiB, 180 * kGiB, "B200"},
    {QC_GPU_INFO_SIZE, 120, 170, 99 * kKiB, 100 * kKiB, 96 * kMiB, 32 * kGiB, "RTX 5090"},
}};

qc_gpu_info typical_gpu(int32_t arch) {
  Names known;
  for (const qc_gpu_info& gpu : kTypicalGpus) {
    if (gpu.arch == arch) return gpu;
    known.push_back(cat(gpu.arch));
  }
  fail(QC_INVALID_ARGUMENT, "assume_arch is ", arch, ", but must be one of ", join(known));
}

// Kernels may plan other operations; this stops those that end up planning themselves.
class Nesting {
 public:
  Nesting() {
    if (depth == kDeepest)
      fail(QC_RUNTIME_ERROR, "plans are nested ", kDeepest, " deep; does a kernel plan itself?");
    ++depth;
  }
  ~Nesting() { --depth; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  static constexpr int kDeepest = 8;
  static inline thread_local int depth = 0;
};

// What qc_planning.core points to.
struct PlanningState {
  const Settings& settings;
  Mask asked = 0;
};

// Anything else is a fault in the request or the machine, which a slower kernel should not hide.
bool another_kernel_may_serve(qc_status status) {
  return status != QC_INVALID_ARGUMENT && status != QC_RUNTIME_ERROR;
}

class Chooser {
 public:
  Chooser(qc_plan& plan, const qc_plan_request& request) : plan_(plan), settings_(plan.settings) {
    wanted_ = {settings_.operation, settings_.device.type,
               settings_.format() != nullptr ? settings_.format() : "",
               request.kernel != nullptr ? request.kernel : ""};
    plan_.dry = request.assume_arch != 0;
    if (!plan_.dry) return;
    if (settings_.device.type != QC_CUDA)
      fail(QC_INVALID_ARGUMENT, "assume_arch needs a CUDA device, not the CPU");
    gpu_ = typical_gpu(request.assume_arch);
  }

  void choose() {
    qc_status first_failure = QC_OK;
    for (const Kernel* kernel : rank_kernels(plan_.registry->index, wanted_)) {
      std::string reason = objection(*kernel);
      if (reason.empty() && plan_.chosen.kernel != nullptr)
        reason = "ranks below " + plan_.chosen.kernel->full_name();
      try {
        if (reason.empty()) reason = try_kernel(*kernel);
      } catch (const Error& error) {
        if (!another_kernel_may_serve(error.status())) throw;
        if (first_failure == QC_OK) first_failure = error.status();
        reason = error.what();
      }
      plan_.candidates.push_back({kernel, reason});
    }
    plan_.arch = gpu_.arch;
    if (plan_.chosen.kernel != nullptr) return;
    Names reasons;
    for (const auto& [kernel, reason] : plan_.candidates)
      reasons.push_back(cat(kernel->full_name(), ": ", reason));
    fail(first_failure == QC_OK ? QC_NOT_IMPLEMENTED : first_failure, "no kernel can serve this on ",
         show_device(settings_.device), ": ", join(reasons, "; "));
  }

 private:
  [[nodiscard]] std::string objection(const Kernel& kernel) const {
    return registry::objection(kernel, wanted_, settings_.sizes, gpu_.arch);
  }

  // Returns why the kernel was chosen, or was not.
  std::string try_kernel(const Kernel& kernel) {
    const LoadedPlugin& plugin = plan_.registry->loader.load(*kernel.plugin);
    if (settings_.device.type == QC_CUDA && gpu_.arch == 0) {
      qc_gpu_info gpu{};
      gpu.struct_size = QC_GPU_INFO_SIZE;
      const PluginCall call;
      call.check(plugin.table->describe_gpu(settings_.device.ordinal, &gpu));
      gpu_ = gpu;
      if (std::string reason = objection(kernel); !reason.empty()) return reason;
    }
    ReadyKernel ready = plan_kernel(kernel, *plugin.kernels.at(&kernel));
    if (const Mask ignored = settings_.unusual & ~ready.asked; ignored != 0) {
      return "does not support the given " + join(settings_.operation->names_of(ignored));
    }
    plan_.chosen = std::move(ready);
    return wanted_.kernel.empty() ? "the highest-ranked kernel that fits" : "the caller asked for it";
  }

  ReadyKernel plan_kernel(const Kernel& kernel, const qc_kernel& code) {
    const Operation& operation = *settings_.operation;
    const bool tied = !kernel.format.empty();
    PlanningState state{settings_, tied ? bit(operation.format_slot.value()) : 0};
    const qc_planning planning{QC_SIZE_THROUGH(qc_planning, core),
                               plan_.dry ? 1 : 0,
                               settings_.device,
                               settings_.device.type == QC_CUDA ? &gpu_ : nullptr,
                               plan_.registry.get(),
                               operation.name.c_str(),
                               tied ? kernel.format.c_str() : nullptr,
                               &state};
    qc_planned planned{};
    planned.struct_size = QC_SIZE_THROUGH(qc_planned, reason);
    const PluginCall call;
    call.check(code.plan(&planning, &planned));
    const auto destroy = [function = code.destroy](void* state) {
      if (function != nullptr) function(state);
    };
    return {&kernel,
            &code,
            {planned.state, destroy},
            planned.workspace_bytes,
            planned.variant != nullptr ? planned.variant : "",
            planned.reason != nullptr ? planned.reason : "",
            state.asked};
  }

  qc_plan& plan_;
  const Settings& settings_;
  registry::Wanted wanted_;
  qc_gpu_info gpu_{};
};

// Runs check prepared weights against their format's code. Canonical ones can do without it.
void load_formats(qc_plan& plan) {
  const Operation& operation = *plan.settings.operation;
  for_each_slot(operation.weights, [&](size_t slot) {
    const Parameter& weights = operation.parameters[slot];
    FormatUse& use = plan.settings.formats[weights.format_slot];
    if (use.declared.thing == nullptr || weights.layout == registry::WeightsLayout::canonical) return;
    try {
      use.code = &plan.registry->loader.format(use.declared);
    } catch (const Error& error) {
      if (weights.layout == registry::WeightsLayout::prepared) throw;
      use.load_failure = error.what();
    }
  });
}

size_t slot_named(const Operation& operation, const char* name, Mask among, const char* what) {
  const auto slot = operation.find(name);
  if (!slot || !holds(among, *slot)) {
    fail(QC_INVALID_ARGUMENT, operation.name, " has no ", what, " ", quote(name),
         suggest_or_list(name, operation.names_of(among)));
  }
  return *slot;
}

}  // namespace

std::unique_ptr<qc_plan> create_plan(const qc_registry& registry, const qc_plan_request& request) {
  check_flags(request.flags, 0, "the request");
  const Nesting nesting;
  auto plan = std::make_unique<qc_plan>();
  plan->registry = registry.shared_from_this();
  Settings& settings = plan->settings;
  settings.operation = registry.index.operation(text_argument(request.operation, "the operation")).thing;
  plan->label = settings.operation->name;
  in_context(plan->label, [&] { settle(registry.index, request, settings); });
  if (settings.format() != nullptr) plan->label += cat("/", settings.format());
  in_context(plan->label, [&] {
    Chooser(*plan, request).choose();
    load_formats(*plan);
  });
  return plan;
}

void ask_about(const qc_planning& planning, const char* name, uint32_t* slot, qc_arg* planned) {
  auto& state = *static_cast<PlanningState*>(planning.core);
  const Operation& operation = *state.settings.operation;
  const size_t found =
      slot_named(operation, &not_null(name, "name"), bit(operation.parameters.size()) - 1, "argument");
  state.asked |= bit(found);
  if (slot != nullptr) *slot = static_cast<uint32_t>(found);
  if (planned == nullptr) return;
  *planned = state.settings.values[found];
  if (!holds(operation.planned, found)) *planned = {planned->name, QC_ARG_NONE, {}};
}

void describe_tensor(const qc_plan& plan, const std::string& name, qc_tensor& tensor) {
  const Operation& operation = *plan.settings.operation;
  Mask shaped = operation.tensors;
  for_each_slot(operation.attributes,
                [&](size_t slot) { shaped |= operation.parameters[slot].forms.empty() ? 0 : bit(slot); });
  const size_t slot = slot_named(operation, name.c_str(), shaped, "tensor");
  Bindings sizes = plan.settings.sizes;
  sizes.present |= bit(slot);
  Bindings likely = sizes;
  likely.absent = ~likely.present;
  if (evaluate_shape(operation, slot, likely, tensor) || evaluate_shape(operation, slot, sizes, tensor)) {
    tensor.device = plan.settings.device;
    return;
  }
  Mask unknown = 0;
  for (const registry::Form& form : operation.parameters[slot].forms) {
    if (!is_ruled_out(form, sizes)) unknown |= values_needed(form) & ~sizes.known;
  }
  if (unknown == 0)
    fail(QC_INVALID_ARGUMENT, plan.label, ": ", name, " has no shape with the planned attributes");
  fail(QC_INVALID_ARGUMENT, plan.label, ": the shape of ", name, " needs ", join(operation.names_of(unknown)),
       ", which the plan was not given");
}

}  // namespace qc::core
