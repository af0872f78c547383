/* Checkpoints: open a model's files, list its tensors and settings, and load tensors on to a device.
 *
 * These functions are in libquixicore_checkpoint. They follow the rules at the top of quixicore.h, and
 * qc_last_error() has their messages too.
 */
#ifndef QUIXICORE_CHECKPOINT_H
#define QUIXICORE_CHECKPOINT_H

#include <quixicore/quixicore.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Opening ---- */

typedef struct qc_checkpoint qc_checkpoint;

/* Takes one path, which is a GGUF or safetensors file, any part of a split GGUF, a shard index or a folder;
 * or else the paths of all the shards. Maps the files, which must not change while they are open. Reads
 * headers, settings and the scales that decide an imported layer's format. The registry may be closed first.
 */
QC_API qc_status qc_checkpoint_open(const qc_registry* registry, const char* const* paths,
                                    uint64_t path_count, qc_checkpoint** checkpoint);

/* Parameters stay usable after this, and keep the files mapped. Accepts null. */
QC_API void qc_checkpoint_close(qc_checkpoint* checkpoint);

/* Every file that was read: first the one that the path led to, and last those of settings. */
QC_API qc_status qc_checkpoint_files(const qc_checkpoint* checkpoint, const char* const** paths,
                                     uint64_t* count);

/* ---- Tensors ---- */

enum {
  /* The shape ends in [K, N], as GPT-2's do. A dense tensor loads so, and packed weights as [N, K]. */
  QC_ENTRY_TRANSPOSED = 1u,
  /* The columns are stored in another order. See QC_PARAMETER_TAKES_PERM. */
  QC_ENTRY_PERMUTED = 2u
};

/* One tensor of the model, however many the files spread it over. The library fills it in. */
typedef struct qc_entry {
  uint32_t struct_size;
  uint32_t flags; /* QC_ENTRY_* */
  const char* name;
  const char* origin; /* how the files hold it: "BF16", "Q4_K", "gptq" */
  const char* format; /* of packed weights; else null */
  qc_dtype dtype;     /* of a dense tensor. With neither, no plugin knows the type and it cannot be loaded */
  int32_t rank;
  int64_t shape[QC_MAX_RANK]; /* row-major, of the dense tensor that it is or stands for */
  int64_t experts;            /* the same as [experts, N, K], whatever its rank */
  int64_t rows;
  int64_t cols;
  uint64_t plane_count;
} qc_entry;
#define QC_ENTRY_SIZE QC_SIZE_THROUGH(qc_entry, plane_count)

/* In the order of the files. */
QC_API qc_status qc_checkpoint_entries(const qc_checkpoint* checkpoint, const qc_entry* const** entries,
                                       uint64_t* count);

/* Null when there is none of that name. */
QC_API const qc_entry* qc_checkpoint_find(const qc_checkpoint* checkpoint, const char* name);

/* ---- Settings ---- */

enum {
  QC_VALUE_BOOL = 1, /* in integer */
  QC_VALUE_INT = 2,
  QC_VALUE_UINT = 3, /* only above INT64_MAX */
  QC_VALUE_FLOAT = 4,
  QC_VALUE_TEXT = 5,
  QC_VALUE_LIST = 6
};

/* This struct sits in arrays, so it never grows. */
typedef struct qc_value {
  int32_t kind;
  uint64_t length; /* the bytes of a text, or the items of a list */
  union {
    int64_t integer;
    uint64_t large;
    double real;
    const char* text; /* the file's own bytes, with no NUL at the end */
    const struct qc_value* items;
  } as;
} qc_value;

/* The value of a key of GGUF's metadata, or of safetensors', which is all text. Sets null when there is no
 * such key. A null key gives them all, as a list of [key, value] lists. */
QC_API qc_status qc_checkpoint_metadata(const qc_checkpoint* checkpoint, const char* key,
                                        const qc_value** value);

typedef int32_t qc_settings;
enum {
  QC_MODEL_CONFIG = 1,      /* Hugging Face's config.json, without its quantization settings */
  QC_GENERATION_CONFIG = 2, /* its generation_config.json, or a GGUF model's special tokens in that form */
  QC_ARCHITECTURE = 3       /* a GGUF model's sizes and RoPE. Fails unless every key and tensor is known */
};

/* As a JSON object, or the text "null" for a config that the checkpoint lacks. */
QC_API qc_status qc_checkpoint_settings(const qc_checkpoint* checkpoint, qc_settings which,
                                        const char** json);

/* ---- Loading ---- */

/* A tensor as the host wants it. It holds the descriptors, and the host holds the memory. */
typedef struct qc_parameter qc_parameter;

enum {
  /* Packed weights stay canonical. Otherwise they are prepared. */
  QC_PARAMETER_CANONICAL = 1u,
  /* A promise to pass qc_parameter_perm as the `perm` of each product. Without it, permuted weights are
   * refused, since their products would be wrong. */
  QC_PARAMETER_TAKES_PERM = 2u
};

typedef struct qc_parameter_request {
  uint32_t struct_size;
  uint32_t flags; /* QC_PARAMETER_*; unknown bits are refused */
  /* Several names join their rows, within each expert, as qgemm_glu's gate and up are joined. Those must be
   * packed, alike in format, experts and cols, and have no planes or perm. */
  const char* const* names;
  uint64_t name_count;
  qc_device device;
  qc_dtype dtype; /* f16, bf16 or f32: a dense tensor of those three is converted to it. 0: as stored */
} qc_parameter_request;
#define QC_PARAMETER_REQUEST_SIZE QC_SIZE_THROUGH(qc_parameter_request, dtype)

/* Checks the request, and plans. Reads no weights and takes no memory on the device. */
QC_API qc_status qc_parameter_create(const qc_checkpoint* checkpoint, const qc_parameter_request* request,
                                     qc_parameter** parameter);

/* Frees the descriptors, and leaves the host's memory alone. Accepts null. */
QC_API void qc_parameter_destroy(qc_parameter* parameter);

/* For the data, the planes and the perm together. */
QC_API uint64_t qc_parameter_bytes(const qc_parameter* parameter);

/* For the rows that wait to be prepared: at most 16 MiB, or 64 rows if those take more. */
QC_API uint64_t qc_parameter_workspace_bytes(const qc_parameter* parameter);

/* Each is null when the parameter has no such part. Their data is null until it is loaded, so they can be
 * planned with first. */
QC_API const qc_weights* qc_parameter_weights(const qc_parameter* parameter);
QC_API const qc_tensor* qc_parameter_tensor(const qc_parameter* parameter);
QC_API const qc_tensor* qc_parameter_perm(const qc_parameter* parameter);

/* Fills the memory, which is on the request's device and aligned to 16 bytes, and points the descriptors at
 * it. Works on the launch's stream and waits for it, so call this outside capture, and while no other thread
 * uses this parameter. launch may be null when no workspace is needed. */
QC_API qc_status qc_parameter_load(qc_parameter* parameter, void* memory, uint64_t bytes,
                                   const qc_launch* launch);

#ifdef __cplusplus
}
#endif
#endif
