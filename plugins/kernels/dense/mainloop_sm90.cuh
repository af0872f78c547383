// The warp-specialized main loop of a dense product.
//
//   x: global -TMA-> ring (operand A) -+
//   w: global -TMA-> ring (operand B) -+-> wgmma -> acc -> epilogue -> y
//   factors of the tile: global -three warps-> their own ring ----^
//
// Two warpgroups multiply 64 tokens each, and the third loads, running into the next tile during the
// epilogue. Tokens are operand A, so that a lane's accumulators are neighbours in y. With fewer than 64 of
// them wgmma also reads the bytes that follow, whose accumulators are dropped. Needs K > 0, and rows aligned
// to 16 bytes.
#pragma once

#include <kernels/dense/steps_sm90.cuh>
#include <quixicore/sdk/cuda/multicast.cuh>

namespace qc::kernels::dense {

template <class Product>
struct HopperParams {
  Product product;
  HopperTiling tiling;
  OperandMaps<Product> maps;
};

template <class Product>
struct HopperScratch {
  const typename Product::Factors& factors;
  uint8_t* staging;  // the warp's own
};

template <class Product, class Mma>
class DenseMainloop {
  using Factors = typename Product::Factors;
  using Accumulators = decltype(Mma::acc);
  static constexpr int stage_depth = stage_cols / operand_bytes<Product>;
  static constexpr int loading_warp = 8;
  static constexpr int factor_threads = HopperTiling::threads - 32 * (loading_warp + 1);
  static constexpr bool trades_registers = Mma::rows > 128;
  static_assert(sizeof(Factors) <= factor_bytes &&
                HopperTiling::barrier_bytes == Ring::barrier_bytes_per_stage);

 public:
  static constexpr bool needs_wgmma = true;
  static constexpr bool is_warp_specialized = true;
  static constexpr bool lets_next_kernel_start = true;
  static constexpr int max_threads = HopperTiling::threads;
  static constexpr int min_blocks = 1;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  QC_DEVICE explicit DenseMainloop(const HopperParams<Product>& params)
      : product_(params.product),
        tiling_(params.tiling),
        maps_(params.maps),
        factors_(shared_address(shared_) + tiling_.barriers_offset(), HopperTiling::factor_stages),
        operands_(shared_address(shared_) + tiling_.barriers_offset() +
                      HopperTiling::factor_stages * HopperTiling::barrier_bytes,
                  tiling_.stages),
        rank_(blockIdx.x % tiling_.cluster_blocks()) {}

  QC_DEVICE void start(Corner /*tile*/) {
    if (warp_ == 0) operands_.init(1, tiling_.consumer_warps() * tiling_.cluster_blocks());
    if (warp_ == 1) factors_.init(factor_threads, tiling_.consumer_warps());
    __syncthreads();
    meet_cluster();
  }

  [[nodiscard]] QC_DEVICE bool is_consumer() const { return warp_ < tiling_.consumer_warps(); }

  template <class Scheduler>
  QC_DEVICE void produce(Scheduler& scheduler) {
    if (warp_ < loading_warp) return;
    if constexpr (trades_registers) shrink_registers<40>();
    if (warp_ > loading_warp) {
      produce_factors(scheduler, threadIdx.x - 32 * (loading_warp + 1));
    } else if (elect_one()) {
      produce_operands(scheduler);
    }
  }

  QC_DEVICE static void start_consuming() {
    if constexpr (trades_registers) grow_registers<232>();
    wait_for_previous_kernel();
  }

  template <class Scheduler, class Done>
  QC_DEVICE void multiply(const Scheduler& /*scheduler*/, Done done) {
    Mma mma;
    accumulate(warp_ / 4, mma.acc);
    factors_.wait_full();
    done(mma);
  }

  [[nodiscard]] QC_DEVICE HopperScratch<Product> scratch() const {
    return {factor_stage(), shared_ + tiling_.staging_offset() + warp_ * staging_bytes_per_warp};
  }

  QC_DEVICE void reclaim_scratch() {
    factors_.release();
    factors_.advance();
  }

  QC_DEVICE void finish_consuming() const { meet_cluster(); }

 private:
  QC_DEVICE void meet_cluster() const {
    if (tiling_.cluster_blocks() == 1) return;
    cluster_arrive();
    cluster_wait();
  }

  QC_DEVICE uint32_t token_stage() const {
    return shared_address(shared_) + operands_.stage() * tiling_.stage_bytes();
  }
  QC_DEVICE uint32_t weight_stage() const { return token_stage() + tiling_.tokens * stage_cols; }
  QC_DEVICE Factors& factor_stage() const {
    return reinterpret_cast<Factors*>(shared_ + tiling_.factors_offset())[factors_.stage()];
  }

  // One box, or this block's part of the lines that the cluster's blocks have in common.
  QC_DEVICE void load(uint32_t to, const TensorMap& map, int column, int first, int box,
                      int multicast) const {
    if (multicast == 1) return copy_box(to, map, column, first, operands_.full());
    copy_box_to_cluster(to + rank_ * box * stage_cols, map, column, first + rank_ * box, operands_.full(),
                        multicast);
  }

  // A transposed operand is never shared.
  QC_DEVICE void load_operand(uint32_t to, const TensorMap& map, bool transposed, int column, int first,
                              int box, int multicast) const {
    if (!transposed) return load(to, map, column, first, box, multicast);
    QC_ROLLED
    for (int line = 0; line < box; line += square_lines)
      copy_box(to + line * stage_cols, map, first + line, column, operands_.full());
  }

  // By one thread.
  template <class Scheduler>
  QC_DEVICE void produce_operands(Scheduler& scheduler) {
    prefetch_map(maps_.x[0]);
    prefetch_map(maps_.w[0]);
    const int token_box = tiling_.token_box();
    const int row_box = tiling_.row_box();
    wait_for_previous_kernel();
    QC_ROLLED
    do {
      QC_ROLLED
      for (int term = 0; term < terms_of(product_); ++term) {
        QC_ROLLED
        for (int column = 0; column < product_.cols; column += stage_depth) {
          operands_.wait_empty();
          operands_.full().arrive_expecting(tiling_.stage_bytes());
          load_operand(weight_stage(), maps_.w[term], is_transposed(product_.w), column, scheduler.tile.row,
                       row_box, tiling_.token_blocks);
          load_operand(token_stage(), maps_.x[term], is_transposed(product_.x), column, scheduler.tile.token,
                       token_box, tiling_.row_blocks);
          operands_.advance();
        }
      }
    } while (scheduler.next());
  }

  template <class Scheduler>
  QC_DEVICE void produce_factors(Scheduler& scheduler, int thread) {
    wait_for_previous_kernel();
    QC_ROLLED
    do {
      factors_.wait_empty();
      load_factors(product_, scheduler.tile, tiling_.tokens, Mma::rows, thread, factor_threads,
                   factor_stage());
      factors_.full().arrive();
      __syncwarp();
      factors_.advance();
    } while (scheduler.next());
  }

  QC_DEVICE void accumulate(int warpgroup, Accumulators& acc) {
    if constexpr (Product::operands == Operands::int8) {
      add_term<Int8Step>(warpgroup, false, acc);
    } else if constexpr (Product::operands == Operands::e4m3) {
      multiply_e4m3(warpgroup, acc);
    } else {
      QC_ROLLED
      for (int term = 0; term < product_.terms; ++term)
        product_.dtype == QC_F16 ? add_halves<F16>(warpgroup, term, acc)
                                 : add_halves<BF16>(warpgroup, term, acc);
    }
  }

  // Only a product whose w alone is transposed may subtract.
  template <class T>
  QC_DEVICE void add_halves(int warpgroup, int term, Accumulators& acc) {
    if (term > 0 && product_.subtracts) return add_term<HalfStep<T, false, true, -1>>(warpgroup, true, acc);
    if (product_.x.transposed) {
      if (product_.w.transposed) return add_term<HalfStep<T, true, true>>(warpgroup, term > 0, acc);
      return add_term<HalfStep<T, true, false>>(warpgroup, term > 0, acc);
    }
    if (product_.w.transposed) return add_term<HalfStep<T, false, true>>(warpgroup, term > 0, acc);
    add_term<HalfStep<T, false, false>>(warpgroup, term > 0, acc);
  }

  template <class Step>
  QC_DEVICE void start_stage(int warpgroup, bool keep, Accumulators& acc) const {
    operands_.wait_full();
    const StagedOperand<Step::x_is_transposed> x(token_stage() + warpgroup * 64 * stage_cols);
    const StagedOperand<Step::w_is_transposed> w(weight_stage());
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < stage_cols / 32; ++step) Step::run(acc, x[step], w[step], step > 0 || keep);
    wgmma_commit();
  }

  template <class Step>
  QC_DEVICE void add_term(int warpgroup, bool keep, Accumulators& acc) {
    int column = 0;
    int last_stage = 0;
    QC_ROLLED
    do {
      start_stage<Step>(warpgroup, keep || column > 0, acc);
      wgmma_wait<1>();
      if (column > 0) release_in_cluster(operands_, last_stage, tiling_.cluster_blocks());
      last_stage = operands_.stage();
      operands_.advance();
      column += stage_depth;
    } while (column < product_.cols);
    wgmma_wait<0>();
    release_in_cluster(operands_, last_stage, tiling_.cluster_blocks());
    pin_acc(acc);
  }

  // The fp8 instruction keeps about 14 bits of its accumulators, so those of each stage are added in f32.
  QC_DEVICE void multiply_e4m3(int warpgroup, Accumulators& acc) {
    QC_UNROLL
    for (float& sum : acc) sum = 0;
    Accumulators of_stage;
    QC_ROLLED
    for (int column = 0; column < product_.cols; column += stage_depth) {
      start_stage<E4m3Step>(warpgroup, false, of_stage);
      wgmma_wait<0>();
      release_in_cluster(operands_, operands_.stage(), tiling_.cluster_blocks());
      operands_.advance();
      pin_acc(of_stage);
      QC_UNROLL
      for (int e = 0; e < Mma::rows / 2; ++e) acc[e] += of_stage[e];
    }
  }

  const Product& product_;
  const HopperTiling& tiling_;
  const OperandMaps<Product>& maps_;
  uint8_t* const shared_ = dynamic_shared();
  Ring factors_, operands_;
  const int rank_;
  const int warp_ = warp_index();
#endif
};

}  // namespace qc::kernels::dense
