/* GPU memory, streams, events and graphs for hosts that link no CUDA. The `cuda` plugin offers this table
 * through qc_interface(registry, QC_RUNTIME_INTERFACE, ...).
 *
 * Handles are CUDA's own (cudaStream_t, cudaEvent_t, cudaGraphExec_t), so they mix with a host's. `gpu`
 * is a device ordinal; the thread's current device is left as it was. Failures set qc_last_error().
 */
#ifndef QUIXICORE_RUNTIME_H
#define QUIXICORE_RUNTIME_H

#include <quixicore/quixicore.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QC_RUNTIME_INTERFACE "quixicore.runtime.1"

typedef struct qc_gpu_info {
  uint32_t struct_size;
  int32_t arch; /* compute capability times ten, such as 90 */
  int32_t multiprocessors;
  int32_t shared_bytes_per_block; /* the opt-in limit */
  int32_t shared_bytes_per_multiprocessor;
  int32_t l2_bytes;
  uint64_t memory_bytes;
  char name[128];
} qc_gpu_info;
#define QC_GPU_INFO_SIZE QC_SIZE_THROUGH(qc_gpu_info, name)

typedef struct qc_runtime {
  uint32_t struct_size;

  /* Fails, saying why, when there is no usable driver or GPU; count is then 0. */
  qc_status (*gpu_count)(int32_t* count);
  /* As CUDA numbers them, 13000 for 13.0. The driver's is 0 when there is none. */
  qc_status (*versions)(int32_t* driver, int32_t* runtime);
  qc_status (*describe_gpu)(int32_t gpu, qc_gpu_info* info);
  qc_status (*free_memory)(int32_t gpu, uint64_t* bytes);

  qc_status (*allocate)(int32_t gpu, uint64_t bytes, void** memory);
  /* Page-locked host memory, which copies faster and without blocking. */
  qc_status (*allocate_pinned)(int32_t gpu, uint64_t bytes, void** memory);
  /* Frees either kind. */
  qc_status (*release)(int32_t gpu, void* memory);
  /* Enqueued on the stream, in any direction. */
  qc_status (*copy)(int32_t gpu, void* stream, void* to, const void* from, uint64_t bytes);
  qc_status (*fill)(int32_t gpu, void* stream, void* to, uint8_t byte, uint64_t bytes);

  /* The stream does not synchronise with the default stream. */
  qc_status (*stream_create)(int32_t gpu, void** stream);
  qc_status (*stream_destroy)(int32_t gpu, void* stream);
  qc_status (*stream_synchronize)(int32_t gpu, void* stream);
  qc_status (*stream_wait)(int32_t gpu, void* stream, void* event);

  qc_status (*event_create)(int32_t gpu, void** event);
  qc_status (*event_destroy)(int32_t gpu, void* event);
  qc_status (*event_record)(int32_t gpu, void* stream, void* event);
  qc_status (*event_synchronize)(int32_t gpu, void* event);
  /* Waits for `end`. */
  qc_status (*event_elapsed)(int32_t gpu, void* start, void* end, float* milliseconds);

  qc_status (*capture_begin)(int32_t gpu, void* stream);
  qc_status (*capture_end)(int32_t gpu, void* stream, void** graph);
  qc_status (*graph_launch)(int32_t gpu, void* stream, void* graph);
  qc_status (*graph_destroy)(int32_t gpu, void* graph);
} qc_runtime;
#define QC_RUNTIME_SIZE QC_SIZE_THROUGH(qc_runtime, graph_destroy)

#ifdef __cplusplus
}
#endif
#endif
