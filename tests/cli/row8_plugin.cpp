// A stranger's format with a plane, in f32 only. ROW8_FAULT makes it crash, exit, or multiply wrongly.
// It has `unprepare` only if ROW8_UNPREPARES is set.
#include <quixicore/plugin.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

namespace {

const qc_host* host = nullptr;

bool has_fault(const std::string& fault) {
  const char* chosen = std::getenv("ROW8_FAULT");
  return chosen != nullptr && chosen == fault;
}

using Slots = std::map<std::string, uint32_t>;

qc_status plan(const qc_planning* planning, qc_planned* planned) {
  auto* slots = new Slots;
  for (const char* name : {"w", "dense", "x", "y", "canonical", "prepared", "format", "dtype"}) {
    uint32_t slot = 0;
    qc_arg value{};
    if (host->argument(planning, name, &slot, &value) == QC_OK) (*slots)[name] = slot;
  }
  planned->state = slots;
  return QC_OK;
}

void destroy(void* state) { delete static_cast<Slots*>(state); }

const qc_arg& argument(const void* state, const qc_call* call, const char* name) {
  return call->values[static_cast<const Slots*>(state)->at(name)];
}

float* floats(const qc_arg& arg) { return static_cast<float*>(arg.value.tensor->data); }

float weight(const qc_weights& w, int64_t row, int64_t col) {
  const qc_tensor& scales = *w.planes[0].value.tensor;
  const double scale =
      scales.dtype == QC_F64 ? static_cast<double*>(scales.data)[row] : static_cast<float*>(scales.data)[row];
  return static_cast<float>(scale * static_cast<int8_t*>(w.data)[row * w.cols + col]);
}

qc_status quantize(const void* state, const qc_call* call) {
  const qc_weights& w = *argument(state, call, "w").value.weights;
  const qc_tensor& scales = *w.planes[0].value.tensor;
  if (has_fault("terminate")) std::raise(SIGTERM);
  for (int64_t row = 0; row < w.rows; ++row) {
    const float* values = floats(argument(state, call, "dense")) + row * w.cols;
    float scale = 1e-30F;
    for (int64_t col = 0; col < w.cols; ++col) scale = std::max(scale, std::fabs(values[col]) / 127);
    for (int64_t col = 0; col < w.cols; ++col) {
      static_cast<int8_t*>(w.data)[row * w.cols + col] =
          static_cast<int8_t>(std::lround(values[col] / scale));
    }
    if (scales.dtype == QC_F64) static_cast<double*>(scales.data)[row] = scale;
    if (scales.dtype == QC_F32) static_cast<float*>(scales.data)[row] = scale;
  }
  return QC_OK;
}

qc_status dequantize(const void* state, const qc_call* call) {
  const qc_weights& w = *argument(state, call, "w").value.weights;
  float* dense = floats(argument(state, call, "dense"));
  for (int64_t index = 0; index < w.rows * w.cols; ++index)
    dense[index] = weight(w, index / w.cols, index % w.cols);
  return QC_OK;
}

qc_status prepare(const void* state, const qc_call* call) {
  const qc_weights& canonical = *argument(state, call, "canonical").value.weights;
  std::memcpy(argument(state, call, "prepared").value.weights->data, canonical.data, canonical.bytes);
  return QC_OK;
}

qc_status unprepare(const void* state, const qc_call* call) {
  const qc_weights& canonical = *argument(state, call, "canonical").value.weights;
  std::memcpy(canonical.data, argument(state, call, "prepared").value.weights->data, canonical.bytes);
  return QC_OK;
}

qc_status qgemm(const void* state, const qc_call* call) {
  const qc_weights& w = *argument(state, call, "w").value.weights;
  const qc_arg& x = argument(state, call, "x");
  for (int64_t index = 0; index < x.value.tensor->shape[0] * w.rows; ++index) {
    double sum = has_fault("wrong") ? 0.01 : 0;
    for (int64_t col = 0; col < w.cols; ++col)
      sum += floats(x)[index / w.rows * w.cols + col] * weight(w, index % w.rows, col);
    floats(argument(state, call, "y"))[index] = static_cast<float>(sum);
  }
  return QC_OK;
}

uint64_t prepared_bytes(int64_t rows, int64_t cols) {
  return static_cast<uint64_t>(rows * cols + 15) / 16 * 16;
}

constexpr qc_kernel kernel(const char* operation, qc_status (*run)(const void*, const qc_call*)) {
  return {QC_KERNEL_SIZE, QC_CPU, operation, "row8", nullptr, plan, run, destroy};
}

constexpr qc_kernel kKernels[] = {kernel("quantize", quantize), kernel("dequantize", dequantize),
                                  kernel("prepare", prepare), kernel("qgemm", qgemm),
                                  kernel("unprepare", unprepare)};
constexpr const qc_kernel* kKernelList[] = {&kKernels[0], &kKernels[1], &kKernels[2], &kKernels[3],
                                            &kKernels[4]};
constexpr const char* kPlanes[] = {"row_scale"};
constexpr qc_format kFormat{QC_FORMAT_SIZE, 1, "row8", 1, 4, 4, kPlanes, 1, prepared_bytes};
constexpr const qc_format* kFormatList[] = {&kFormat};

}  // namespace

const qc_plugin* qc_plugin_entry(const qc_host* core) {
  if (has_fault("crash")) std::abort();
  if (has_fault("exit")) {
    std::puts("row8 is leaving");
    std::exit(0);
  }
  host = core;
  const uint32_t kernels = std::getenv("ROW8_UNPREPARES") == nullptr ? 4 : 5;
  static const qc_plugin plugin{
      QC_PLUGIN_SIZE, QC_PLUGIN_ABI, "row8", kKernelList, kernels, kFormatList, 1, nullptr, 0, nullptr};
  return &plugin;
}
