// Another operation, as one step of a kernel. It may be any plugin's.
#pragma once

#include <kernels/common/run_all.hpp>
#include <quixicore/sdk/numbers.hpp>

namespace qc::kernels {

// An argument of a call, under the step's name for it.
inline Arg renamed(qc_arg arg, const char* name) {
  arg.name = name;
  return arg;
}

inline Arg dtype_arg(const char* name, qc_dtype dtype) {
  return {name, dtype == QC_F32 ? "f32" : dtype == QC_F16 ? "f16" : "bf16"};
}

class SubPlan {
 public:
  SubPlan() = default;

  SubPlan(const Planning& planning, const char* operation, std::initializer_list<Arg> args)
      : is_on_cpu_(planning.raw().device.type == QC_CPU) {
    const qc_planning& raw = planning.raw();
    const int32_t assume_arch = raw.dry != 0 && raw.gpu != nullptr ? raw.gpu->arch : 0;
    const qc_plan_request request{QC_PLAN_REQUEST_SIZE, 0,           operation, raw.device,
                                  args.begin(),         args.size(), nullptr,   assume_arch};
    qc_plan* plan = nullptr;
    check_host(host().plan_create(raw.registry, &request, &plan));
    plan_.reset(plan, host().plan_destroy);
  }

  [[nodiscard]] uint64_t workspace_bytes() const { return host().plan_workspace_bytes(plan_.get()); }

  // It gets the call's workspace from `offset` on.
  void run(const Call& call, uint64_t offset, std::initializer_list<Arg> args,
           const qc_weights* next_weights = nullptr) const {
    qc_launch launch = call.launch();
    launch.struct_size = QC_LAUNCH_SIZE;
    launch.next_weights = next_weights;
    launch.workspace = static_cast<char*>(launch.workspace) + offset;
    launch.workspace_bytes -= offset;
    uint32_t faults = 0;  // tells bad data from other failures, which have the same status
    if (is_on_cpu_) launch.status = &faults;
    const qc_status status = host().run(plan_.get(), args.begin(), args.size(), &launch);
    if (faults != 0) fail_on_data(call, faults, host().last_error());
    check_host(status);
  }

 private:
  std::shared_ptr<qc_plan> plan_;
  bool is_on_cpu_ = false;
};

}  // namespace qc::kernels
