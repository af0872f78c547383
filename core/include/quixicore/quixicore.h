/* The QuixiCore host API: open a registry, plan an operation, run the plan.
 *
 * Rules that hold for every function:
 *  - Nothing prints, aborts or throws. A failure returns a status, and qc_last_error() has the cause.
 *  - Pointers passed in are borrowed for the call. Pointers handed out live as long as the handle they
 *    came from.
 *  - Any thread may call anything at any time, except to destroy a handle that is in use.
 *  - A struct that starts with struct_size may grow at its end. Set that field to the struct's
 *    QC_*_SIZE and zero the fields you do not use.
 */
#ifndef QUIXICORE_QUIXICORE_H
#define QUIXICORE_QUIXICORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QC_API __attribute__((visibility("default")))

/* Sizes end at the last field, because a later field could hide in the tail padding of sizeof. */
#define QC_SIZE_THROUGH(type, field) ((uint32_t)(offsetof(type, field) + sizeof(((type*)0)->field)))

/* ---- Status ---- */

/* The contract's status codes. */
typedef int32_t qc_status;
enum {
  QC_OK = 0,
  QC_INVALID_ARGUMENT = 1,
  QC_INVALID_SHAPE = 2,
  QC_UNSUPPORTED_DTYPE = 3,
  QC_UNSUPPORTED_FORMAT = 4,
  QC_UNSUPPORTED_LAYOUT = 5,
  QC_INSUFFICIENT_WORKSPACE = 6,
  QC_ADAPTER_NOT_WIRED = 7, /* a plugin was needed and could not be loaded */
  QC_NOT_IMPLEMENTED = 8,   /* no kernel serves this request */
  QC_RUNTIME_ERROR = 9
};

/* The message of this thread's latest failure, valid until its next one. Never null. */
QC_API const char* qc_last_error(void);

/* The library's version, as "major.minor.patch". */
QC_API const char* qc_version(void);

/* ---- Tensors and weights ---- */

typedef int32_t qc_dtype;
enum {
  QC_BOOL = 1,
  QC_I8 = 2,
  QC_U8 = 3,
  QC_I16 = 4,
  QC_U16 = 5,
  QC_I32 = 6,
  QC_U32 = 7,
  QC_I64 = 8,
  QC_U64 = 9,
  QC_F16 = 10,
  QC_BF16 = 11,
  QC_F32 = 12,
  QC_F64 = 13,
  QC_E4M3 = 14,
  QC_E5M2 = 15
};

QC_API const char* qc_dtype_name(qc_dtype dtype);     /* "f16"; null when unknown */
QC_API qc_dtype qc_dtype_from_name(const char* name); /* 0 when unknown */
QC_API size_t qc_dtype_bytes(qc_dtype dtype);         /* 0 when unknown */

enum { QC_CPU = 1, QC_CUDA = 2 };

typedef struct qc_device {
  int32_t type;    /* QC_CPU or QC_CUDA */
  int32_t ordinal; /* CUDA's device number; 0 for the CPU */
} qc_device;

#define QC_MAX_RANK 8

/* A view of memory that the host owns. */
typedef struct qc_tensor {
  uint32_t struct_size;
  qc_dtype dtype;
  qc_device device;
  void* data; /* aligned to the dtype; may be null when there are no elements */
  int32_t rank;
  int64_t shape[QC_MAX_RANK];
  int64_t strides[QC_MAX_RANK]; /* in elements; all zero means dense and row-major */
} qc_tensor;
#define QC_TENSOR_SIZE QC_SIZE_THROUGH(qc_tensor, strides)

struct qc_arg;

#define QC_CANONICAL 0u

/* Describes packed weights, logically [experts, rows, cols]. Experts lie back to back, bytes / experts
 * each. The bytes hold no pointers and are the same on every device, so they may be moved or copied. */
typedef struct qc_weights {
  uint32_t struct_size;
  uint32_t layout; /* QC_CANONICAL, or the tag of a prepared layout, which a release may change */
  const char* format;
  qc_device device;
  void* data; /* prepared weights are aligned to 16 bytes */
  uint64_t bytes;
  int64_t experts; /* 1 for a plain matrix */
  int64_t rows;
  int64_t cols;
  const struct qc_arg* planes; /* the named tensors that the format declares, in any order */
  uint64_t plane_count;
} qc_weights;
#define QC_WEIGHTS_SIZE QC_SIZE_THROUGH(qc_weights, plane_count)

/* ---- Named arguments ---- */

enum {
  QC_ARG_NONE = 0,
  QC_ARG_INT = 1,
  QC_ARG_FLOAT = 2,
  QC_ARG_STRING = 3,
  QC_ARG_TENSOR = 4,
  QC_ARG_WEIGHTS = 5
};

/* One argument of an operation. QC_ARG_NONE is the same as leaving it out. Booleans are 0 and 1; dtypes,
 * formats and choices are strings. This struct sits in arrays, so it never grows. */
typedef struct qc_arg {
  const char* name;
  int32_t kind;
  union {
    int64_t integer;
    double real;
    const char* string;
    const qc_tensor* tensor;
    const qc_weights* weights;
  } value;
} qc_arg;

#define QC_DEFINE_ARG(function, type, tag, field)               \
  static inline qc_arg function(const char* name, type value) { \
    qc_arg arg;                                                 \
    arg.name = name;                                            \
    arg.kind = tag;                                             \
    arg.value.field = value;                                    \
    return arg;                                                 \
  }
QC_DEFINE_ARG(qc_arg_int, int64_t, QC_ARG_INT, integer)
QC_DEFINE_ARG(qc_arg_float, double, QC_ARG_FLOAT, real)
QC_DEFINE_ARG(qc_arg_string, const char*, QC_ARG_STRING, string)
QC_DEFINE_ARG(qc_arg_tensor, const qc_tensor*, QC_ARG_TENSOR, tensor)
QC_DEFINE_ARG(qc_arg_weights, const qc_weights*, QC_ARG_WEIGHTS, weights)
#undef QC_DEFINE_ARG

/* ---- The registry ---- */

typedef struct qc_registry qc_registry;

enum { QC_OPEN_NAMED_FOLDERS_ONLY = 1u };

typedef struct qc_open_options {
  uint32_t struct_size;
  uint32_t flags; /* QC_OPEN_*; unknown bits are refused */
  const char* const* folders;
  uint64_t folder_count;
} qc_open_options;
#define QC_OPEN_OPTIONS_SIZE QC_SIZE_THROUGH(qc_open_options, folder_count)

/* Reads the manifests in the named folders, then in QUIXICORE_PLUGIN_PATH, then in the folder "quixicore"
 * beside this library. The first plugin of a name wins. Loads no code. A broken manifest is no failure:
 * it is listed by qc_describe(QC_DISCOVERY). options may be null. */
QC_API qc_status qc_open(const qc_open_options* options, qc_registry** registry);

/* Plans stay usable after this, and loaded plugins stay loaded. Accepts null. */
QC_API void qc_close(qc_registry* registry);

typedef int32_t qc_subject;
enum { QC_PLUGIN = 1, QC_FORMAT = 2, QC_OPERATION = 3, QC_DISCOVERY = 4 };

/* The sorted names of all plugins, formats or operations. */
QC_API qc_status qc_list(const qc_registry* registry, qc_subject subject, const char* const** names,
                         uint64_t* count);

/* One plugin, format or operation as a JSON object. QC_DISCOVERY takes a null name and gives the folders
 * searched and the manifests that were rejected or shadowed. Loads no code. */
QC_API qc_status qc_describe(const qc_registry* registry, qc_subject subject, const char* name,
                             const char** json);

/* Loads a plugin now and checks it against its manifest. Planning does this on demand. */
QC_API qc_status qc_load(const qc_registry* registry, const char* plugin);

/* A table of functions that a plugin offers under a versioned name, such as QC_RUNTIME_INTERFACE. Loads
 * that plugin. The table lives as long as the process. */
QC_API qc_status qc_interface(const qc_registry* registry, const char* name, const void** table);

/* The size query. From format, experts, rows and cols, sets weights->bytes and weights->layout for
 * canonical or prepared storage. Only the prepared query loads the format's plugin. */
QC_API qc_status qc_weights_size(const qc_registry* registry, int32_t prepared, qc_weights* weights);

/* Sets the dtype, device and shape that a plane of these weights needs. */
QC_API qc_status qc_plane_shape(const qc_registry* registry, const qc_weights* weights, const char* plane,
                                qc_tensor* tensor);

/* ---- Plans ---- */

typedef struct qc_plan qc_plan;

typedef struct qc_plan_request {
  uint32_t struct_size;
  uint32_t flags; /* none yet; unknown bits are refused */
  const char* operation;
  qc_device device; /* type 0: where the tensors among args are */
  /* Dimensions and attributes by name. Tensors and weights may stand in for the dimensions, dtypes and
   * format they imply; their data is neither read nor kept. */
  const qc_arg* args;
  uint64_t arg_count;
  const char* kernel;  /* null: the best one; else a kernel's name, or "plugin/name" */
  int32_t assume_arch; /* such as 90: plan for a typical GPU of that kind, touching none. Cannot run */
} qc_plan_request;
#define QC_PLAN_REQUEST_SIZE QC_SIZE_THROUGH(qc_plan_request, assume_arch)

/* Picks a kernel, loads its plugin and readies it on the device. The plan is immutable and serves every
 * size up to the bounds it was given. Call this outside stream capture. */
QC_API qc_status qc_plan_create(const qc_registry* registry, const qc_plan_request* request, qc_plan** plan);

/* Work already enqueued or captured stays valid. Accepts null. */
QC_API void qc_plan_destroy(qc_plan* plan);

/* Scratch memory that covers every run of the plan. */
QC_API uint64_t qc_plan_workspace_bytes(const qc_plan* plan);

/* Sets the dtype, device and shape of one of the operation's tensors at the planned sizes. */
QC_API qc_status qc_plan_shape(const qc_plan* plan, const char* name, qc_tensor* tensor);

/* The kernel that was chosen and why, as a JSON object. */
QC_API const char* qc_plan_describe(const qc_plan* plan);

enum {
  /* A promise that no earlier work in the stream writes the weights, their planes or a norm_weight. It lets a
   * kernel start reading them while the one before it finishes. */
  QC_RUN_CONSTANT_WEIGHTS = 1u
};

/* Bits that a kernel sets in the status word. */
enum { QC_FAULT_INDEX = 1u, QC_FAULT_VALUE = 2u };

#define QC_WORKSPACE_ALIGNMENT 256

typedef struct qc_launch {
  uint32_t struct_size;
  uint32_t flags;  /* QC_RUN_*; unknown bits are refused */
  void* stream;    /* a cudaStream_t, or null for the default stream; unused on the CPU */
  void* workspace; /* on the plan's device, aligned to QC_WORKSPACE_ALIGNMENT. May be dirty, and may be
                      shared by runs that are ordered along a stream */
  uint64_t workspace_bytes;
  uint32_t* status; /* optional, on the plan's device; faults that only the data shows are ORed into it */
  const qc_weights* next_weights; /* optional: those of the product that comes next on the stream. A product
                                     of few tokens starts to bring them into L2. No result depends on it */
} qc_launch;
/* Spelt out, since linters warn of the size of a pointer to a struct. */
#define QC_LAUNCH_SIZE ((uint32_t)(offsetof(qc_launch, next_weights) + sizeof(void*)))

/* Checks the arguments against the operation's declaration, then runs. On a GPU that only enqueues, with
 * no allocation, waiting or reading back, so it can be captured. On the CPU it returns when done, and a
 * fault in the data is also returned as an error. launch may be null when no workspace is needed. */
QC_API qc_status qc_run(const qc_plan* plan, const qc_arg* args, uint64_t arg_count, const qc_launch* launch);

#ifdef __cplusplus
}
#endif
#endif
