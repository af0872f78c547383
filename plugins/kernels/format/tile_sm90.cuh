// The composition of the tile kernels for Hopper.
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/epilogue/tile_reduce_sm90.cuh>
#include <kernels/qgemm/gemm.cuh>
#include <kernels/qgemm/mainloop/warp_specialized_sm90.cuh>
#include <kernels/qgemm/scheduler/persistent.cuh>

namespace qc::kernels {

template <class F, class Mma>
using HopperGemm =
    Gemm<F, Mma, WarpSpecializedMainloop, HopperScheduler<Mma::is_large>, HopperEpilogue<F, Mma>>;

}  // namespace qc::kernels
