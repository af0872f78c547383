// AdamW. The values after the last whole chunk are a job of their own, so that any count runs at full speed.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::optimizers {
using namespace kernels;

// A running mean.
struct Moment {
  float kept, added, log_kept;

  explicit Moment(Arguments& in, const char* name) {
    const double beta = in.wide_real(name);
    if (beta >= 1) throw Error(QC_INVALID_ARGUMENT, std::string(name) + " is 1, but must be less");
    kept = static_cast<float>(beta);
    added = static_cast<float>(1 - beta);
    log_kept = static_cast<float>(std::log(beta));
  }

  [[nodiscard]] QC_HD float next(float mean, float value) const { return fmaf(kept, mean, added * value); }
  [[nodiscard]] QC_HD float correction(float step) const { return -1 / expm1f(step * log_kept); }
};

template <bool OfTail>
struct AdamW {
  static constexpr int task_length = Pieces::longest;

  qc_dtype dtype;
  int64_t first, end;
  Moment mean, square;
  float eps, weight_decay, rate;
  int64_t step;
  View rate_on_device, step_on_device;
  View param, grad, m, v;
  Faults faults;

  explicit AdamW(Arguments& in)
      : dtype(in.dtype("dtype")),
        first(0),
        end(in.integer("N")),
        mean(in, "beta1"),
        square(in, "beta2"),
        eps(in.real("eps")),
        weight_decay(in.real("weight_decay")),
        rate(in.real("lr")),
        step(in.integer("step")),
        rate_on_device(in.view("lr")),
        step_on_device(in.view("step")),
        param(in.view("param")),
        grad(in.view("grad")),
        m(in.view("m")),
        v(in.view("v")),
        faults(in.faults()) {
    (OfTail ? first : end) = end / chunk_length * chunk_length;
    in.need_whole_chunks(end - first);
    for (const View& each : {param, grad, m, v})
      in.need_whole_chunks(reinterpret_cast<int64_t>(each.data) / 2);
  }

  [[nodiscard]] Tasks tasks() const {
    return {ceil_div<int64_t>(end - first, task_length), smaller<int64_t>(end - first, task_length)};
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const int64_t start = first + task * task_length;
    const Vector params{param.data + start * float_bytes(dtype), dtype};
    const Vector grads{grad.data + start * float_bytes(dtype), dtype};
    const Vector means{m.data + start * 4, QC_F32};
    const Vector squares{v.data + start * 4, QC_F32};
    const float lr = rate_on_device.present() ? rate_on_device.at<float>() : rate;
    const auto count = static_cast<float>(step_on_device.present() ? step_on_device.at<int32_t>() : step);
    if (!faults.check(count >= 1, QC_FAULT_VALUE, "step", 0, count) || !faults.check_scale(lr, "lr", 0))
      return;
    const float mean_gain = mean.correction(count);
    const float square_gain = square.correction(count);
    // One chunk at a time: those of four tensors are loads enough.
    cg.for_each(static_cast<int>(smaller<int64_t>(end - start, task_length)) / ThreadGroup::width,
                [&](int chunk) {
                  const int column = chunk * ThreadGroup::width;
                  const auto old = cg.load(params, column);
                  const auto g = cg.load(grads, column);
                  const auto old_m = cg.load_any(means, column);
                  const auto old_v = cg.load_any(squares, column);
                  const auto new_m = cg.values([&](int i) { return mean.next(old_m[i], g[i]); });
                  const auto new_v = cg.values([&](int i) { return square.next(old_v[i], g[i] * g[i]); });
                  cg.store_any(means, column, new_m);
                  cg.store_any(squares, column, new_v);
                  cg.store(params, column, cg.values([&](int i) {
                    const float direction = new_m[i] * mean_gain / (sqrtf(new_v[i] * square_gain) + eps);
                    return fmaf(-lr, fmaf(weight_decay, old[i], direction), old[i]);
                  }));
                });
  }
};

template <class Device>
void add_operations(Plugin& plugin) {
  add_jobs<Device, AdamW<false>, AdamW<true>>(plugin, "adamw");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::optimizers
