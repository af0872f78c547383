/* Quantizes a matrix to q4_0 and multiplies by it, on the CPU. */
#include <quixicore/quixicore.h>
#include <stdio.h>

enum { N = 2, K = 32 };
static _Alignas(QC_WORKSPACE_ALIGNMENT) char workspace[4096]; /* qc_plan_workspace_bytes says how much */

/* A real host keeps its plans, and repeats only qc_run. */
static int call(const qc_registry* registry, const char* operation, const qc_arg* args, uint64_t count) {
  const qc_plan_request request = {QC_PLAN_REQUEST_SIZE, 0, operation, .args = args, .arg_count = count};
  const qc_launch launch = {QC_LAUNCH_SIZE, .workspace = workspace, .workspace_bytes = sizeof workspace};
  qc_plan* plan = NULL;
  const int failed = qc_plan_create(registry, &request, &plan) || qc_run(plan, args, count, &launch);
  qc_plan_destroy(plan);
  return failed;
}

int main(void) {
  float dense[N][K] = {{-8, 3, 7}, {1, -8, 2}}, x[K] = {1, 2, 3}, y[N] = {0}; /* exact in q4_0 */
  char packed[N * 18]; /* 18 bytes for every 32 weights, as qc_weights_size would say */
  const qc_device cpu = {QC_CPU, 0};
  const qc_weights w = {QC_WEIGHTS_SIZE, QC_CANONICAL, "q4_0", cpu, packed, sizeof packed, 1, N, K, NULL, 0};
  const qc_tensor dense_view = {QC_TENSOR_SIZE, QC_F32, cpu, dense, 2, {N, K}, {0}};
  const qc_tensor x_view = {QC_TENSOR_SIZE, QC_F32, cpu, x, 2, {1, K}, {0}};
  const qc_tensor y_view = {QC_TENSOR_SIZE, QC_F32, cpu, y, 2, {1, N}, {0}};
  const qc_arg packing[] = {qc_arg_tensor("dense", &dense_view), qc_arg_weights("w", &w)};
  const qc_arg product[] = {qc_arg_tensor("x", &x_view), packing[1], qc_arg_tensor("y", &y_view)};

  qc_registry* registry = NULL;
  if (qc_open(NULL, &registry) || call(registry, "quantize", packing, 2) ||
      call(registry, "qgemm", product, 3))
    fprintf(stderr, "%s\n", qc_last_error());
  qc_close(registry);
  printf("y is %g and %g; it should be 19 and -9\n", y[0], y[1]);
  return y[0] == 19 && y[1] == -9 ? 0 : 1;
}
