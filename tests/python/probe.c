/* An operation from outside the tree. Its "CUDA" kernel runs on the host and reports how it was launched. */
#include <quixicore/plugin.h>

static const qc_host* host;
static uint32_t seen_slot;

static qc_status plan(const qc_planning* planning, qc_planned* planned) {
  qc_arg scratch;
  const qc_status status = host->argument(planning, "scratch", NULL, &scratch);
  if (status != QC_OK) return status;
  planned->workspace_bytes = (uint64_t)scratch.value.integer;
  return host->argument(planning, "seen", &seen_slot, NULL);
}

static qc_status run(const void* state, const qc_call* call) {
  (void)state;
  uint64_t* seen = call->values[seen_slot].value.tensor->data;
  seen[0] = (uintptr_t)call->launch->stream;
  seen[1] = (uintptr_t)call->launch->workspace;
  seen[2] = call->launch->flags;
  return QC_OK;
}

static qc_status describe_gpu(int32_t gpu, qc_gpu_info* info) {
  (void)gpu;
  info->arch = 90;
  return QC_OK;
}

const qc_plugin* qc_plugin_entry(const qc_host* table) {
  static const qc_kernel kernel = {QC_KERNEL_SIZE, QC_CUDA, "probe", NULL, NULL, plan, run, NULL};
  static const qc_kernel* const kernels[] = {&kernel};
  static const qc_plugin plugin = {QC_PLUGIN_SIZE, QC_PLUGIN_ABI, "probe", kernels, 1, NULL, 0, NULL, 0,
                                   describe_gpu};
  host = table;
  return &plugin;
}
