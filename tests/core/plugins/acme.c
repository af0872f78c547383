/* A stranger's plugin, written against plugin.h alone. It brings an operation of its own, acme_scale, and
 * builds a second one, acme_square_scale, from whichever kernel the registry finds for the first. */
#include <quixicore/plugin.h>

#include <stdlib.h>

static const qc_host* host;

enum { X, Y, FACTOR, COUNT, ARGUMENTS };

typedef struct state {
  uint32_t slots[ARGUMENTS];
  qc_plan* inner;
} state;

static qc_status plan_scale(const qc_planning* planning, qc_planned* planned) {
  static const char* const names[ARGUMENTS] = {"x", "y", "factor", "N"};
  state asked = {{0}, NULL};
  for (int i = 0; i < ARGUMENTS; ++i) {
    const qc_status status = host->argument(planning, names[i], &asked.slots[i], NULL);
    if (status != QC_OK) return status;
  }
  planned->state = malloc(sizeof asked);
  if (planned->state == NULL) {
    host->set_error("out of memory");
    return QC_RUNTIME_ERROR;
  }
  *(state*)planned->state = asked;
  return QC_OK;
}

static qc_status run_scale(const void* opaque, const qc_call* call) {
  const uint32_t* slots = ((const state*)opaque)->slots;
  const float* x = call->values[slots[X]].value.tensor->data;
  float* y = call->values[slots[Y]].value.tensor->data;
  const float factor = (float)call->values[slots[FACTOR]].value.real;
  for (int64_t i = 0; i < call->values[slots[COUNT]].value.integer; ++i) y[i] = factor * x[i];
  return QC_OK;
}

static void destroy(void* opaque) {
  host->plan_destroy(((state*)opaque)->inner);
  free(opaque);
}

static qc_status plan_square_scale(const qc_planning* planning, qc_planned* planned) {
  qc_arg bound;
  qc_status status = host->argument(planning, "N", NULL, &bound);
  if (status == QC_OK) status = plan_scale(planning, planned);
  if (status != QC_OK) return status;
  const qc_plan_request request = {
      QC_PLAN_REQUEST_SIZE, 0, "acme_scale", planning->device, &bound, 1, NULL, 0};
  status = host->plan_create(planning->registry, &request, &((state*)planned->state)->inner);
  if (status != QC_OK) destroy(planned->state);
  planned->workspace_bytes = (uint64_t)bound.value.integer * sizeof(float);
  return status;
}

static qc_status run_square_scale(const void* opaque, const qc_call* call) {
  const state* self = opaque;
  const qc_arg* values = call->values;
  qc_tensor between = *values[self->slots[Y]].value.tensor;
  between.data = call->launch->workspace;
  const qc_arg first[] = {values[self->slots[X]], qc_arg_tensor("y", &between), values[self->slots[FACTOR]]};
  const qc_arg second[] = {qc_arg_tensor("x", &between), values[self->slots[Y]], values[self->slots[FACTOR]]};
  const qc_status status = host->run(self->inner, first, 3, NULL);
  return status != QC_OK ? status : host->run(self->inner, second, 3, NULL);
}

const qc_plugin* qc_plugin_entry(const qc_host* table) {
  static const qc_kernel scale = {QC_KERNEL_SIZE, QC_CPU,     "acme_scale", NULL,
                                  NULL,           plan_scale, run_scale,    destroy};
  static const qc_kernel square_scale = {
      QC_KERNEL_SIZE, QC_CPU, "acme_square_scale", NULL, NULL, plan_square_scale, run_square_scale, destroy};
  static const qc_kernel* const kernels[] = {&scale, &square_scale};
  static const qc_plugin plugin = {QC_PLUGIN_SIZE, QC_PLUGIN_ABI, "acme", kernels, 2, NULL, 0, NULL, 0, NULL};
  if (host == NULL) host = table;
  return &plugin;
}
