// The recurrence token by token, in f64.
#pragma once

#include <kernels/common/first_fault.hpp>
#include <kernels/recurrent/problem.hpp>

#include <numeric>

namespace qc::kernels::recurrent {

class CpuHead {
 public:
  CpuHead(const Recurrence& problem, Sequence sequence, int head)
      : problem_(problem),
        sequence_(sequence),
        head_(head),
        key_(problem.features()),
        state_(problem.value_length, key_) {}

  void run() {
    if (sequence_.has_state) for_each_state(problem_.state_in, [](double& own, float given) { own = given; });
    problem_.for_each_token(
        sequence_, [&](int token) { write(token); }, [&](int token) { read(token); });
    for (int row = 0; !is_valid_ && row < problem_.value_length; ++row)
      problem_.spoil_outputs(sequence_, head_, row);
    if (!is_valid_ || !problem_.state_out.present()) return;
    for_each_state(problem_.state_out,
                   [&](double own, float& kept) { kept = static_cast<float>(own * problem_.state_scale); });
  }

 private:
  template <class Visit>
  void for_each_state(const View& stored, Visit visit) {
    for (int row = 0; row < problem_.value_length; ++row) {
      for (int column = 0; column < problem_.features(); ++column)
        visit(state_[row][column], stored.at<float>(sequence_.slot, head_, row, column));
    }
  }

  void load_key(const View& tensor, int token) {
    const Vector row = problem_.keys(tensor, sequence_, token, head_);
    for (int column = 0; column < problem_.features(); ++column) key_[column] = problem_.feature(row, column);
  }

  [[nodiscard]] double recalled(int row) const {
    return std::inner_product(key_.begin(), key_.end(), state_[row].begin(), 0.0);
  }

  void write(int token) {
    load_key(problem_.k, token);
    const float stored = problem_.stored_decay(sequence_, token, head_, is_valid_);
    const double decay =
        problem_.decay_kind == Decay::factors ? stored : std::exp(double{problem_.log_decay(stored)});
    for (int row = 0; row < problem_.value_length; ++row) {
      double value = problem_.values(problem_.v, sequence_, token, head_).get(row);
      if (problem_.beta.present())
        value =
            problem_.values(problem_.beta, sequence_, token, head_).get(0) * (value - decay * recalled(row));
      for (size_t column = 0; column < key_.size(); ++column)
        state_[row][column] = decay * state_[row][column] + value * key_[column];
    }
  }

  void read(int token) {
    load_key(problem_.q, token);
    for (int row = 0; row < problem_.value_length; ++row)
      problem_.values(problem_.o, sequence_, token, head_)
          .put(row, static_cast<float>(problem_.scale * recalled(row)));
  }

  const Recurrence& problem_;
  Sequence sequence_;
  int head_;
  bool is_valid_ = true;
  std::vector<double> key_;
  std::vector<std::vector<double>> state_;
};

// For add_jobs, where a job is a Recurrence that reads itself from the arguments.
struct CpuRecurrences {
  static constexpr int32_t type = QC_CPU;

  template <class Job>
  struct Runner {
    Runner(const Planning& planning, const Job& /*planned*/) {
      (void)planning.slot("variant");  // It names a GPU's code path, and the CPU has one.
    }

    static void run(const Call& call, const std::vector<Slot>& slots) {
      FirstFault faults;
      Arguments in(call, slots, &faults);
      const Job job(in);
      const CheckedBatch checked = job.checked_batch();
      parallel_for(int64_t{job.sequences} * job.heads, [&](int64_t task) {
        const Sequence sequence = job.sequence(checked, static_cast<int>(task / job.heads));
        const auto head = static_cast<int>(task % job.heads);
        for (int column = 0; column < job.value_length; ++column)
          job.mark_outputs(checked, sequence, head, column);
        if (sequence.length >= 0) CpuHead(job, sequence, head).run();
      });
      faults.fail_if_any(call);
    }
  };
};

}  // namespace qc::kernels::recurrent
