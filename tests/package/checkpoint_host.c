/* Uses the checkpoint library from C, as an outsider. Usage: checkpoint_host FILE MATRIX
 * Prints the sum of each of the matrix's rows, and checks that wrong calls are refused. */
#include <quixicore/checkpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                           \
  do {                                                                              \
    if (!(condition)) {                                                             \
      fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, qc_last_error()); \
      exit(1);                                                                      \
    }                                                                               \
  } while (0)
#define REFUSED(call, part) EXPECT((call) == QC_INVALID_ARGUMENT && strstr(qc_last_error(), part) != NULL)

static const qc_device cpu = {QC_CPU, 0};

static void check_wrong_calls(const qc_registry* registry, const char* path, const qc_checkpoint* model,
                              qc_parameter_request request) {
  const char* const absent[] = {"absent.gguf", NULL};
  qc_checkpoint* other = NULL;
  REFUSED(qc_checkpoint_open(registry, absent, 1, &other), "absent.gguf");
  REFUSED(qc_checkpoint_open(registry, absent + 1, 1, &other), "a path is null");
  REFUSED(qc_checkpoint_open(registry, NULL, 1, &other), "paths is null");
  REFUSED(qc_checkpoint_open(registry, &path, 0, &other), "path_count is 0");
  REFUSED(qc_checkpoint_open(NULL, &path, 1, &other), "registry is null");
  REFUSED(qc_checkpoint_open(registry, &path, 1, NULL), "checkpoint is null");
  EXPECT(other == NULL);

  const qc_entry* const* entries = NULL;
  const char* const* files = NULL;
  const char* json = NULL;
  const qc_value* value = NULL;
  uint64_t count = 0;
  REFUSED(qc_checkpoint_entries(NULL, &entries, &count), "checkpoint is null");
  REFUSED(qc_checkpoint_entries(model, &entries, NULL), "count is null");
  REFUSED(qc_checkpoint_files(NULL, &files, &count), "checkpoint is null");
  REFUSED(qc_checkpoint_metadata(NULL, "key", &value), "checkpoint is null");
  REFUSED(qc_checkpoint_settings(model, 99, &json), "are 99");
  EXPECT(qc_checkpoint_find(model, NULL) == NULL && qc_checkpoint_find(NULL, "name") == NULL);

  qc_parameter* parameter = NULL;
  REFUSED(qc_parameter_create(model, NULL, &parameter), "the request is null");
  REFUSED(qc_parameter_create(NULL, &request, &parameter), "checkpoint is null");
  request.names = absent + 1;
  REFUSED(qc_parameter_create(model, &request, &parameter), "a name is null");
  request.struct_size = 0;
  REFUSED(qc_parameter_create(model, &request, &parameter), "struct_size 0");
  REFUSED(qc_parameter_load(parameter, NULL, 0, NULL), "parameter is null");
  EXPECT(qc_parameter_bytes(NULL) == 0 && qc_parameter_weights(NULL) == NULL);
  qc_parameter_destroy(NULL);
  qc_checkpoint_close(NULL);
}

static void print_sums(const qc_weights* w) {
  float* x = malloc(w->cols * sizeof(float));
  float* y = malloc(w->rows * sizeof(float));
  for (int64_t i = 0; i < w->cols; ++i) x[i] = 1;
  const qc_tensor x_view = {QC_TENSOR_SIZE, QC_F32, cpu, x, 2, {1, w->cols}, {0}};
  const qc_tensor y_view = {QC_TENSOR_SIZE, QC_F32, cpu, y, 2, {1, w->rows}, {0}};
  const qc_arg args[] = {qc_arg_tensor("x", &x_view), qc_arg_weights("w", w), qc_arg_tensor("y", &y_view)};
  const qc_plan_request request = {QC_PLAN_REQUEST_SIZE, 0, "qgemm", .args = args, .arg_count = 3};
  static _Alignas(QC_WORKSPACE_ALIGNMENT) char workspace[1 << 16];
  const qc_launch launch = {QC_LAUNCH_SIZE, .workspace = workspace, .workspace_bytes = sizeof workspace};
  qc_registry* registry = NULL;
  qc_plan* plan = NULL;
  EXPECT(!qc_open(NULL, &registry) && !qc_plan_create(registry, &request, &plan));
  EXPECT(!qc_run(plan, args, 3, &launch));
  for (int64_t row = 0; row < w->rows; ++row) printf("%g\n", y[row]);
  qc_plan_destroy(plan);
  qc_close(registry);
  free(x);
  free(y);
}

int main(int count, char** words) {
  EXPECT(count == 3);
  const char* path = words[1];
  const char* name = words[2];
  qc_registry* registry = NULL;
  qc_checkpoint* model = NULL;
  EXPECT(!qc_open(NULL, &registry) && !qc_checkpoint_open(registry, &path, 1, &model));
  const qc_parameter_request request = {QC_PARAMETER_REQUEST_SIZE, .names = &name, .name_count = 1,
                                        .device = cpu};
  check_wrong_calls(registry, path, model, request);

  /* Each handle outlives the one that it came from. */
  qc_close(registry);
  qc_parameter* parameter = NULL;
  EXPECT(!qc_parameter_create(model, &request, &parameter));
  EXPECT(qc_checkpoint_find(model, name)->rows == qc_parameter_weights(parameter)->rows);
  qc_checkpoint_close(model);

  const uint64_t bytes = qc_parameter_bytes(parameter);
  const uint64_t scratch = qc_parameter_workspace_bytes(parameter);
  void* memory = malloc(bytes);
  const qc_launch launch = {QC_LAUNCH_SIZE, .workspace = malloc(scratch), .workspace_bytes = scratch};
  EXPECT(!qc_parameter_load(parameter, memory, bytes, &launch));
  free(launch.workspace);
  EXPECT(qc_parameter_weights(parameter)->layout != QC_CANONICAL);
  print_sums(qc_parameter_weights(parameter));
  qc_parameter_destroy(parameter);
  free(memory);
  return 0;
}
