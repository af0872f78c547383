#include <kernels/attention/cpu.hpp>

#include "problems.hpp"

namespace qc::attention {
namespace {

void differentiate(const BackwardProblem& problem, const Sequence& sequence, int kv_head) {
  const DecodedHead head(problem, sequence, kv_head);
  const std::vector<double> start(problem.q.length, sequence.is_spoilt() ? NAN : 0);
  std::vector<std::vector<double>> dk(sequence.keys.count, start);
  std::vector<std::vector<double>> dv(sequence.keys.count, start);
  for (int row = 0; row < sequence.queries.count * problem.group; ++row) {
    const RowPlace place = problem.query_place(sequence, kv_head, row);
    const std::vector<float> q = decoded_row(problem.q, place);
    const std::vector<float> d_o = decoded_row(problem.d_o, place);
    const double expected = dot(d_o, decoded_row({problem.o, problem.q.length}, place));
    const double lse = problem.log_sum(place);
    std::vector<double> dq = start;
    for (const auto& key : head.scores(place, q)) {
      if (lse == -INFINITY) break;
      const double probability = std::exp(key.score - lse);
      const double d_dot = probability * (dot(d_o, key.v) - expected) * key.slope;
      add_multiple(dq, d_dot, key.k);
      add_multiple(dk[key.key], d_dot, q);
      add_multiple(dv[key.key], probability, d_o);
    }
    store_row(problem.dq.row(place.outer, place.inner, place.head), dq, 1);
  }
  for (int key = 0; key < sequence.keys.count; ++key) {
    store_row(problem.dk.row(sequence.batch, sequence.keys.first + key, kv_head), dk[key], 1);
    store_row(problem.dv.row(sequence.batch, sequence.keys.first + key, kv_head), dv[key], 1);
  }
}

class CpuBackward : public Kernel {
 public:
  explicit CpuBackward(const Planning& planning) {
    Arguments in(planning, slots_);
    const BackwardProblem planned(in);
    static_cast<void>(planning.value("variant"));  // Only a GPU has several kernels.
  }

  void run(const Call& call) const override {
    FirstFault faults;
    Arguments in(call, slots_, &faults);
    const BackwardProblem problem(in);
    if (problem.queries.count == 0) return;
    for (const bool by_keys : {true, false}) problem.mark_stray_gradients(by_keys);
    for_each_kv_head(
        problem, [&](const Sequence& sequence, int kv_head) { differentiate(problem, sequence, kv_head); });
    faults.fail_if_any(call);
  }

 private:
  std::vector<Slot> slots_;
};

}  // namespace

void add_cpu_attention(Plugin& plugin) {
  plugin.add<CpuAttention<read_forward, true>>("attention", QC_CPU);
  plugin.add<CpuBackward>("attention_backward", QC_CPU);
}

}  // namespace qc::attention
