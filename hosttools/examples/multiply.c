/* Quantizes a matrix to q4_0 and multiplies by it, on the CPU. */
#include <quixicore/quixicore.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 64, K = 256 };

static void check(qc_status status) {
  if (status == QC_OK) return;
  fprintf(stderr, "%s\n", qc_last_error());
  exit(1);
}

/* A real host keeps its plans and its workspace, and repeats only qc_run. */
static void call(const qc_registry* registry, const char* operation, const qc_arg* args, uint64_t count) {
  const qc_plan_request request = {QC_PLAN_REQUEST_SIZE, 0, operation, .args = args, .arg_count = count};
  qc_plan* plan;
  check(qc_plan_create(registry, &request, &plan));
  qc_launch launch = {QC_LAUNCH_SIZE, .workspace_bytes = qc_plan_workspace_bytes(plan)};
  const size_t unit = QC_WORKSPACE_ALIGNMENT;
  launch.workspace = aligned_alloc(unit, (launch.workspace_bytes / unit + 1) * unit);
  check(qc_run(plan, args, count, &launch));
  free(launch.workspace);
  qc_plan_destroy(plan);
}

int main(void) {
  static float dense[N][K], x[K], y[N], expected[N];
  for (int k = 0; k < K; ++k) x[k] = (float)(k % 7);
  for (int i = 0; i < N * K; ++i) { /* q4_0 holds the integers -8 to 7 exactly */
    dense[i / K][i % K] = (float)((i / K + i) % 16 - 8);
    expected[i / K] += dense[i / K][i % K] * x[i % K];
  }
  const qc_device cpu = {QC_CPU, 0};
  const qc_tensor dense_view = {QC_TENSOR_SIZE, QC_F32, cpu, dense, 2, {N, K}, {0}};
  const qc_tensor x_view = {QC_TENSOR_SIZE, QC_F32, cpu, x, 2, {1, K}, {0}};
  const qc_tensor y_view = {QC_TENSOR_SIZE, QC_F32, cpu, y, 2, {1, N}, {0}};
  qc_weights w = {QC_WEIGHTS_SIZE, .format = "q4_0", .device = cpu, .experts = 1, .rows = N, .cols = K};

  qc_registry* registry;
  check(qc_open(NULL, &registry));
  check(qc_weights_size(registry, 0, &w));
  w.data = malloc(w.bytes);
  const qc_arg weights = qc_arg_weights("w", &w);
  call(registry, "quantize", (qc_arg[]){qc_arg_tensor("dense", &dense_view), weights}, 2);
  call(registry, "qgemm", (qc_arg[]){qc_arg_tensor("x", &x_view), weights, qc_arg_tensor("y", &y_view)}, 3);
  free(w.data);
  qc_close(registry);

  int right = 0;
  for (int n = 0; n < N; ++n) right += y[n] == expected[n];
  printf("%d of %d outputs are right\n", right, N);
  return right == N ? 0 : 1;
}
