// The main loop for Ampere and later. All threads copy with cp.async, a few stages ahead of the one that they
// multiply. It knows nothing of the operands. Its Stages say how they lie:
//
//   Stages(params, tile)
//   count(), bytes              How many stages there are, and the size of one.
//   steps()                     The steps of K that the block takes.
//   fill(step, stage), wait()   Start the copies, and wait for those of the oldest stage.
//   make<Mma>(shared)
//   warm_up(mma, shared)        If `warms_up`. It runs while the first copies are on their way.
//   multiply(mma, step, stage)
#pragma once

#include <kernels/qgemm/gemm.cuh>
#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::kernels {

struct Steps {
  int begin;
  int end;
};

template <class Stages, class Mma>
class MultistageMainloop {
 public:
  static constexpr bool is_warp_specialized = false;
  static constexpr bool lets_next_kernel_start = Stages::lets_next_kernel_start;
  static constexpr int max_threads = Stages::threads;
  static constexpr int min_blocks = Stages::min_blocks;

  QC_DEVICE explicit MultistageMainloop(const typename Stages::Params& params) : params_(params) {}

  template <class Scheduler, class Done>
  QC_DEVICE void multiply(const Scheduler& scheduler, Done done) const {
    const Stages stages(params_, scheduler.tile);
    const int begin = stages.steps().begin, end = stages.steps().end;
    Mma mma = stages.template make<Mma>(scratch());
    int filling = 0;
    const auto fill = [&](int step) {
      if (step < end) stages.fill(step, scratch() + filling * Stages::bytes);
      commit_copies();
      if (++filling == stages.count()) filling = 0;
    };
    // Otherwise the loop's first turns only fill the stages, which saves a copy of that code.
    constexpr bool warms_up = Stages::warms_up;
    if constexpr (warms_up) {
      QC_ROLLED
      for (int ahead = 0; ahead < stages.count() - 1; ++ahead) fill(begin + ahead);
      stages.warm_up(mma, scratch());
    }
    QC_ROLLED
    for (int step = warms_up ? begin : begin + 1 - stages.count(); step < end; ++step) {
      stages.wait();
      __syncthreads();
      fill(step + stages.count() - 1);
      // The next stage to fill is the oldest.
      if (warms_up || step >= begin) stages.multiply(mma, step, scratch() + filling * Stages::bytes);
    }
    wait_for_all_copies();
    __syncthreads();
    done(mma);
  }

  // All the stages. These kernels have no register to spare for the address.
  QC_DEVICE static uint8_t* scratch() { return dynamic_shared_symbol(); }

 private:
  const typename Stages::Params& params_;
};

}  // namespace qc::kernels
