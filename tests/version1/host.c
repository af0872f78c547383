/* A host that calls every function of version 1. Its argument is the folder of plugin.c. */
#include <quixicore/quixicore.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(holds) expect(holds, #holds)

static void expect(int holds, const char* text) {
  if (holds) return;
  fprintf(stderr, "not true: %s\nthe last error: %s\n", text, qc_last_error());
  exit(1);
}

static const qc_device cpu = {QC_CPU, 0};
static _Alignas(QC_WORKSPACE_ALIGNMENT) char workspace[1 << 16];

static void query(const qc_registry* registry) {
  const char* const* names = NULL;
  uint64_t count = 0;
  const char* json = NULL;
  const void* number = NULL;
  EXPECT(!qc_describe(registry, QC_DISCOVERY, NULL, &json) && !strstr(json, "plugin.yaml"));
  EXPECT(!qc_list(registry, QC_FORMAT, &names, &count) && count > 1 && strcmp(names[0], names[1]) != 0);
  EXPECT(!qc_describe(registry, QC_OPERATION, "version1_alias", &json) && strstr(json, "version1_key"));
  EXPECT(!qc_load(registry, "version1"));
  EXPECT(!qc_interface(registry, "version1.numbers.1", &number) && *(const int*)number == 42);
  EXPECT(qc_dtype_from_name(qc_dtype_name(QC_BF16)) == QC_BF16 && qc_dtype_bytes(QC_E4M3) == 1);
  EXPECT(strchr(qc_version(), '.') != NULL);

  qc_weights weights = {QC_WEIGHTS_SIZE, .format = "version1_pairs", cpu, .experts = 1, .rows = 4,
                        .cols = 80};
  qc_tensor plane = {.struct_size = QC_TENSOR_SIZE};
  EXPECT(!qc_weights_size(registry, 0, &weights) && weights.bytes == 60 && weights.layout == QC_CANONICAL);
  EXPECT(!qc_weights_size(registry, 1, &weights) && weights.bytes == 5120 && weights.layout == 7);
  EXPECT(!qc_plane_shape(registry, &weights, "scales", &plane) && plane.dtype == QC_F16 &&
         plane.shape[1] == 2);
}

static void use_the_plugin(const qc_registry* registry) {
  float values[2][2] = {{1, 1}, {0, -1e9F}};
  const qc_tensor rows = {QC_TENSOR_SIZE, QC_F32, cpu, values, 2, {2, 2}, {0}};
  const qc_arg sizes[] = {qc_arg_int("T", 8), qc_arg_int("D", 2), qc_arg_string("dtype", "f32")};
  const qc_plan_request request = {QC_PLAN_REQUEST_SIZE, 0, "version1_softmax", cpu, sizes, 3, "composed", 0};
  qc_plan* plan = NULL;
  qc_tensor shape = {.struct_size = QC_TENSOR_SIZE};
  EXPECT(!qc_plan_create(registry, &request, &plan) && qc_plan_workspace_bytes(plan) >= 8 * 34);
  EXPECT(!qc_plan_shape(plan, "y", &shape) && shape.rank == 2 && shape.shape[0] == 8);
  EXPECT(strstr(qc_plan_describe(plan), "kept_variant") && strstr(qc_plan_describe(plan), "kept_reason"));

  uint32_t status = 0;
  const qc_launch launch = {QC_LAUNCH_SIZE, QC_RUN_CONSTANT_WEIGHTS, NULL,
                            workspace,      sizeof workspace,        &status};
  qc_arg args[] = {qc_arg_tensor("x", &rows), qc_arg_tensor("y", &rows), qc_arg_float("gain", 4)};
  EXPECT(!qc_run(plan, args, 3, &launch) && values[0][1] == 2 && values[1][0] == 4 && status == 0);
  EXPECT(qc_run(plan, args, 3, NULL) == QC_INSUFFICIENT_WORKSPACE);
  args[2].value.real = 0;
  EXPECT(qc_run(plan, args, 3, &launch) == QC_INVALID_ARGUMENT && status == QC_FAULT_VALUE);
  EXPECT(strstr(qc_last_error(), "kept_error") != NULL);
  qc_plan_destroy(plan);
}

static void multiply(const qc_registry* registry) {
  unsigned char block[34] = {0x00, 0x40, 3, 5}; /* q8_0 with a scale of 2 */
  float x[32] = {1, 10}, y = 0;
  const qc_weights w = {QC_WEIGHTS_SIZE, QC_CANONICAL, "q8_0", cpu, block, sizeof block, 1, 1, 32, NULL, 0};
  const qc_tensor x_view = {QC_TENSOR_SIZE, QC_F32, cpu, x, 2, {1, 32}, {0}};
  const qc_tensor y_view = {QC_TENSOR_SIZE, QC_F32, cpu, &y, 2, {1, 1}, {0}};
  const qc_arg args[] = {qc_arg_tensor("x", &x_view), qc_arg_weights("w", &w), qc_arg_tensor("y", &y_view)};
  const qc_plan_request request = {QC_PLAN_REQUEST_SIZE, 0, "qgemm", .args = args, .arg_count = 3};
  const qc_launch launch = {QC_LAUNCH_SIZE, .workspace = workspace, .workspace_bytes = sizeof workspace};
  qc_plan* plan = NULL;
  EXPECT(!qc_plan_create(registry, &request, &plan) && !qc_run(plan, args, 3, &launch) && y == 106);
  qc_plan_destroy(plan);
}

int main(int count, const char* const* words) {
  const qc_open_options options = {QC_OPEN_OPTIONS_SIZE, 0, words + 1, (uint64_t)count - 1};
  qc_registry* registry = NULL;
  EXPECT(!qc_open(&options, &registry));
  query(registry);
  use_the_plugin(registry);
  multiply(registry);
  qc_close(registry);
  return 0;
}
