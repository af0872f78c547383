// Every product on the tensor cores is this kernel, made of five parts:
//
//   Format     How the operands lie in memory.
//   Mma        A warp's accumulators, and how it adds one step of K to them.
//   Mainloop   Moves the operands to the Mma, for one tile of y after another.
//   Scheduler  Says which tiles the block takes.
//   Epilogue   Brings the accumulators together, finishes them and stores them.
//
// ../format/*.cu composes them for the weight formats. docs/kernels.md follows one product through them.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {
using namespace sdk;

template <class Format, class Mma, template <class, class> class MainloopOf, class Scheduler, class Epilogue>
struct Gemm {
  using Mainloop = MainloopOf<Format, Mma>;
  using Params = typename Scheduler::Params;

  QC_DEVICE static void run(const Params& params) {
    if constexpr (Mainloop::lets_next_kernel_start) let_next_kernel_start();
    Scheduler scheduler(params);
    Mainloop mainloop(params);
    // A block with no work stays too. If it left, the next launch would put two blocks on its SM.
    if (!scheduler.start()) return wait_for_previous_kernel();
    if constexpr (Mainloop::is_warp_specialized) {
      mainloop.start(scheduler.tile);
      if (!mainloop.is_consumer()) return mainloop.produce(scheduler);
      mainloop.start_consuming();
      consume(params, scheduler, mainloop);
      mainloop.finish_consuming();
    } else {
      consume(params, scheduler, mainloop);
    }
  }

 private:
  // The epilogue works in scratch memory that the main loop lends it. take() gets the accumulators, from the
  // warps that have some. Then all consumers call store().
  QC_DEVICE static void consume(const Params& params, Scheduler& scheduler, Mainloop& mainloop) {
    for (;;) {
      Epilogue epilogue(params, scheduler.tile);
      mainloop.multiply(scheduler, [&](const Mma& mma) { epilogue.take(mma, mainloop.scratch()); });
      epilogue.store(mainloop.scratch());
      if constexpr (Scheduler::is_persistent) {
        if (scheduler.is_last()) return;
        mainloop.reclaim_scratch();
        if (scheduler.next()) continue;
      }
      return;
    }
  }
};

template <class Composition>
__global__ void __launch_bounds__(Composition::Mainloop::max_threads, Composition::Mainloop::min_blocks)
    gemm_kernel(const __grid_constant__ typename Composition::Params params) {
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (!requires { Composition::Mainloop::needs_wgmma; })
#endif
    Composition::run(params);
}

}  // namespace qc::kernels
