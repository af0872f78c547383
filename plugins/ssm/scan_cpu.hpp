// The selective scan token by token, with its state in f64.
#pragma once

#include "scan.hpp"

namespace qc::ssm {

// A task is one channel of one sequence.
struct CpuScan : Scan {
  using Scan::Scan;

  [[nodiscard]] Tasks tasks() const { return {int64_t{batch.count} * channels, 1}; }

  template <class ThreadGroup>
  void run(const ThreadGroup& /*cg*/, int64_t task) const {
    const CheckedBatch checked = checked_batch();
    const ScanSequence own = sequence(checked, static_cast<int>(task / channels));
    const auto channel = static_cast<int>(task % channels);
    mark_outputs(checked, own, channel);
    const int group = group_of(channel);
    double held[most_states] = {};
    for (int n = 0; own.has_state && n < states; ++n) held[n] = state.at<float>(own.slot, channel, n);
    for (int token = 0; token < own.length; ++token) {
      const int at = own.first + token;
      const double size = step(channel, delta.row(channel).get(at));
      const float input = u.row(channel).get(at);
      double sum = 0;
      for (int n = 0; n < states; ++n) {
        held[n] = exp(size * rates.at<float>(channel, n)) * held[n] + size * input * b.row(group, n).get(at);
        sum += held[n] * c.row(group, n).get(at);
      }
      y.row(channel).put(
          at, output(channel, static_cast<float>(sum), input, z.present() ? z.row(channel).get(at) : 0));
      const int slot = stores_after(own, token) ? slot_after(own, token) : -1;
      for (int n = 0; slot >= 0 && n < states; ++n)
        state.at<float>(slot, channel, n) = static_cast<float>(held[n]);
    }
  }
};

}  // namespace qc::ssm
