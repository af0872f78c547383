/* A plugin that fills in every table of version 1. */
#include <quixicore/plugin.h>

#include <stdlib.h>

static const qc_host* host;

typedef struct state {
  uint32_t x, y, gain;
  qc_plan* softmax;
} state;

static void destroy(void* opaque) {
  host->plan_destroy(((state*)opaque)->softmax);
  free(opaque);
}

static qc_status plan(const qc_planning* planning, qc_planned* planned) {
  state own = {0, 0, 0, NULL};
  qc_arg dtype, tokens;
  qc_weights weights = {QC_WEIGHTS_SIZE, .format = "q8_0", .experts = 1, .rows = 1, .cols = 32};
  const qc_plan_request request = {QC_PLAN_REQUEST_SIZE, 0, "softmax", planning->device, &dtype, 1, NULL, 0};
  if (host->argument(planning, "x", &own.x, NULL) || host->argument(planning, "y", &own.y, NULL) ||
      host->argument(planning, "gain", &own.gain, NULL) || host->argument(planning, "dtype", NULL, &dtype) ||
      host->argument(planning, "T", NULL, &tokens) || host->weights_size(planning->registry, 0, &weights) ||
      host->plan_create(planning->registry, &request, &own.softmax))
    return QC_RUNTIME_ERROR;
  planned->state = malloc(sizeof own);
  if (planned->state == NULL) abort();
  *(state*)planned->state = own;
  planned->workspace_bytes = host->plan_workspace_bytes(own.softmax) + weights.bytes * tokens.value.integer;
  planned->variant = "kept_variant";
  planned->reason = "kept_reason";
  return QC_OK;
}

static qc_status run(const void* opaque, const qc_call* call) {
  const state* own = opaque;
  const qc_arg args[] = {call->values[own->x], call->values[own->y]};
  const float gain = (float)call->values[own->gain].value.real;
  if (gain == 0) {
    *call->launch->status |= QC_FAULT_VALUE;
    host->set_error("kept_error");
    return QC_INVALID_ARGUMENT;
  }
  const qc_tensor* y = args[1].value.tensor;
  /* A copy holds only the fields of this version, whatever the host's has. */
  const struct {
    qc_launch launch;
    const void* beyond;
  } copy = {*call->launch, args};
  const qc_status status = host->run(own->softmax, args, 2, &copy.launch);
  for (int64_t i = 0; i < y->shape[0] * y->strides[0]; ++i) ((float*)y->data)[i] *= gain;
  return status;
}

static uint64_t prepared_bytes(int64_t rows, int64_t cols) { return (uint64_t)(16 * rows * cols); }

const qc_plugin* qc_plugin_entry(const qc_host* table) {
  static const char* const planes[] = {"scales"};
  static const int number = 42;
  static const qc_kernel kernel = {QC_KERNEL_SIZE, QC_CPU, "version1_softmax", NULL, "composed", plan, run,
                                   destroy};
  static const qc_format format = {QC_FORMAT_SIZE, 7, "version1_pairs", 2, 16, 6, planes, 1, prepared_bytes};
  static const qc_offer offer = {QC_OFFER_SIZE, "version1.numbers.1", &number};
  static const qc_kernel* const kernels[] = {&kernel};
  static const qc_format* const formats[] = {&format};
  static const qc_offer* const offers[] = {&offer};
  static const qc_plugin plugin = {
      QC_PLUGIN_SIZE, QC_PLUGIN_ABI, "version1", kernels, 1, formats, 1, offers, 1, NULL};
  host = table;
  return table->abi >= QC_PLUGIN_ABI ? &plugin : NULL;
}
