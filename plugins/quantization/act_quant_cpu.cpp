#include "kernels.hpp"

#include <atomic>

namespace qc::quantization {
namespace {

ValueRange range_of_task(const ActQuantJob& job, int64_t task) {
  const int64_t first = job.offset(task, job.x_stride);
  ValueRange range = ValueRange::empty();
  for (int64_t i = 0; i < job.task_length; ++i)
    range.include(job.rule.range_of(load_float(job.x, job.dtype, first + i)));
  return range;
}

ValueRange range_of_tensor(const ActQuantJob& job) {
  constexpr int64_t parts = 256;
  std::vector<ValueRange> ranges(parts, ValueRange::empty());
  parallel_for(parts, [&](int64_t part) {
    for (int64_t task = part; task < job.tasks; task += parts) ranges[part].include(range_of_task(job, task));
  });
  ValueRange whole = ValueRange::empty();
  for (const ValueRange& range : ranges) whole.include(range);
  return whole;
}

// False if the task holds a value that has no code.
bool encode_task(const ActQuantJob& job, int64_t task) {
  Scaling scaling = job.load_scaling(task);
  if (job.spoils_whole_tasks() && range_of_task(job, task).is_spoilt()) scaling.scale = NAN;
  const int64_t first = job.offset(task, job.x_stride);
  uint8_t* codes = job.codes + job.offset(task, job.codes_stride);
  bool accepted = true;
  for (int64_t i = 0; i < job.task_length; ++i) {
    const float value = load_float(job.x, job.dtype, first + i);
    accepted = accepted && job.rule.accepts(value);
    codes[i] = job.rule.encode(value, scaling);
  }
  return accepted;
}

void fail_on_first_refused(const Call& call, const ActQuantJob& job) {
  const int64_t cols = int64_t{job.tasks_per_row} * job.task_length;
  for (int64_t i = 0; i < job.tasks * job.task_length; ++i) {
    const float value = load_float(job.x, job.dtype, i / cols * job.x_stride + i % cols);
    if (job.rule.accepts(value)) continue;
    fail_on_data(call, QC_FAULT_VALUE,
                 "x[" + std::to_string(i / cols) + ", " + std::to_string(i % cols) + "] is " +
                     std::to_string(value) + ", but int8 encodes only finite values");
  }
}

class CpuActQuant : public ActQuantKernel {
 public:
  explicit CpuActQuant(const Planning& planning) : ActQuantKernel(planning) {}

 private:
  void quantize(const Call& call, const ActQuantJob& job) const override {
    if (!job.is_static && job.one_scale) job.store_scaling(0, job.rule.scaling(range_of_tensor(job)));
    std::atomic<bool> refused = false;
    parallel_for(job.tasks, [&](int64_t task) {
      if (!job.is_static && !job.one_scale)
        job.store_scaling(task, job.rule.scaling(range_of_task(job, task)));
      if (!encode_task(job, task)) refused = true;
    });
    if (job.is_static) check_scales(call, "static_scale", job.scale, QC_F32, job.one_scale ? 1 : job.tasks);
    if (refused) fail_on_first_refused(call, job);
  }
};

}  // namespace

void add_cpu_act_quant(Plugin& plugin) { plugin.add<CpuActQuant>("act_quant", QC_CPU); }

}  // namespace qc::quantization
