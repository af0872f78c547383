/* The boundary between the core and a plugin. Most authors use the SDK (quixicore/sdk/), which fills in
 * these tables. A plugin does not link to the core, exports only qc_plugin_entry, and is never unloaded.
 */
#ifndef QUIXICORE_PLUGIN_H
#define QUIXICORE_PLUGIN_H

#include <quixicore/quixicore.h>
#include <quixicore/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QC_PLUGIN_ABI 1u

/* What a kernel is told when it is planned. Valid during that call, except for the registry, which
 * outlives the plan. */
typedef struct qc_planning {
  uint32_t struct_size;
  int32_t dry; /* the plan cannot run, and no GPU may be touched */
  qc_device device;
  const qc_gpu_info* gpu; /* null on the CPU */
  const qc_registry* registry;
  const char* operation;
  const char* format; /* the one this kernel was registered for, or null */
  void* core;         /* the core's own */
} qc_planning;

/* What a kernel answers. The core zeroes it and sets struct_size. */
typedef struct qc_planned {
  uint32_t struct_size;
  void* state; /* handed to run and destroy */
  uint64_t workspace_bytes;
  const char* variant; /* optional, lives with state: the code path taken at the planned sizes */
  const char* reason;  /* optional, lives with state: why, in a sentence */
} qc_planned;

/* One run, already checked against the declaration. */
typedef struct qc_call {
  uint32_t struct_size;
  /* Indexed by slot: every dimension, attribute, tensor and weight of the operation. Defaults are filled
   * in, and absent ones are QC_ARG_NONE. Tensors have explicit strides. Weights list their planes in the
   * manifest's order, absent ones included. */
  const qc_arg* values;
  const qc_launch* launch; /* never null */
} qc_call;

typedef struct qc_host {
  uint32_t struct_size;
  uint32_t abi; /* the newest the core speaks; it speaks every earlier one */

  /* Sets qc_last_error(). Call it before returning any status but QC_OK. */
  void (*set_error)(const char* message);
  const char* (*last_error)(void);

  /* Finds a name's slot in qc_call.values, and its value as planned (QC_ARG_NONE when that is not known
   * yet; for a bounded dimension, the bound). Asking is the kernel's promise to honour the argument: the
   * core refuses an optional tensor or a non-default attribute that the kernel never asked about. So an
   * operation can gain arguments without old kernels ignoring them. */
  qc_status (*argument)(const qc_planning* planning, const char* name, uint32_t* slot, qc_arg* planned);

  /* As in quixicore.h, for kernels built from other plugins' operations. */
  qc_status (*plan_create)(const qc_registry* registry, const qc_plan_request* request, qc_plan** plan);
  void (*plan_destroy)(qc_plan* plan);
  uint64_t (*plan_workspace_bytes)(const qc_plan* plan);
  qc_status (*run)(const qc_plan* plan, const qc_arg* args, uint64_t arg_count, const qc_launch* launch);
  qc_status (*weights_size)(const qc_registry* registry, int32_t prepared, qc_weights* weights);
} qc_host;

/* One kernel on one kind of device. */
typedef struct qc_kernel {
  uint32_t struct_size;
  int32_t device_type;
  const char* operation;
  const char* format; /* null when it is not tied to one */
  const char* name;   /* null means "default" */
  qc_status (*plan)(const qc_planning* planning, qc_planned* planned);
  qc_status (*run)(const void* state, const qc_call* call); /* called from any number of threads at once */
  void (*destroy)(void* state);                             /* may be null */
} qc_kernel;
#define QC_KERNEL_SIZE QC_SIZE_THROUGH(qc_kernel, destroy)

typedef struct qc_format {
  uint32_t struct_size;
  uint32_t prepared_layout; /* the tag; never QC_CANONICAL */
  const char* name;
  int64_t block_rows;
  int64_t block_length;
  int64_t block_bytes;
  const char* const* planes; /* names, in the manifest's order */
  uint64_t plane_count;
  uint64_t (*prepared_bytes)(int64_t rows, int64_t cols); /* of one expert; a multiple of 16 */
} qc_format;
#define QC_FORMAT_SIZE QC_SIZE_THROUGH(qc_format, prepared_bytes)

typedef struct qc_offer {
  uint32_t struct_size;
  const char* name; /* versioned, such as QC_RUNTIME_INTERFACE */
  const void* table;
} qc_offer;
#define QC_OFFER_SIZE QC_SIZE_THROUGH(qc_offer, table)

/* All that a plugin registers. It must equal the manifest, and live as long as the process. */
typedef struct qc_plugin {
  uint32_t struct_size;
  uint32_t abi; /* QC_PLUGIN_ABI as the plugin was built */
  const char* name;
  const qc_kernel* const* kernels;
  uint64_t kernel_count;
  const qc_format* const* formats;
  uint64_t format_count;
  const qc_offer* const* interfaces;
  uint64_t interface_count;
  /* Required with CUDA kernels, since the core links no CUDA. */
  qc_status (*describe_gpu)(int32_t gpu, qc_gpu_info* info);
} qc_plugin;
#define QC_PLUGIN_SIZE QC_SIZE_THROUGH(qc_plugin, describe_gpu)

/* Called once by each registry that loads the plugin, always with the same table, which lives as long as
 * the process. Must not touch a GPU. Returns null, after set_error, to refuse. */
QC_API const qc_plugin* qc_plugin_entry(const qc_host* host);

#ifdef __cplusplus
}
#endif
#endif
