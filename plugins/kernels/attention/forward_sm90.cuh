// Attention on Hopper.
//
//   K, V: global -Source-> rings ----+
//   Q:    global -cp.async-> queues -+-> wgmma -> scores -> softmax -> wgmma -> accumulators -> o
//
// A block stays on its SM and takes tiles of queries in turn. Its last warpgroup produces: it follows the
// schedule, and its warps load the queries, and the keys and values as the Source says. The others consume.
//
// A Source is a parameter of the kernel, and has:
//
//   key_width, value_width  of the tiles, which hold any shorter head
//   config                  a ForwardConfig
//   is_plain                that the problem is so, and neither masked nor mixed
//   is_cached               that it writes Holes and zeroes the rows past a sequence, and there is no mask
//   arrivals                at a full stage of keys or values
//   Loader<T, Shape>        which each producer warp makes, and calls with each QueryTile
#pragma once

#include <kernels/attention/consumer_sm90.cuh>

namespace qc::kernels {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The last producer warps each fill a consumer's queue too.
template <class T, class Source, class Shape = ForwardShape<Source>>
QC_DEVICE void produce(const AttentionProblem& problem, ForwardWork work, const Source& source,
                       typename Shape::Shared& shared, int warp) {
  constexpr bool is_masked = !Source::is_plain && !Source::is_cached;
  const bool has_queue = 3 - warp < Shape::consumers;
  QueryQueue<Shape> queue(shared, has_queue ? 3 - warp : 0);
  typename Source::template Loader<T, Shape> load_keys(problem, source, shared, warp);
  work.for_each_tile<Shape::rows, is_masked>(problem, [&](const QueryTile& tile) {
    if (has_queue) queue.template put<T, Source::is_plain, is_masked>(problem, tile);
    load_keys(tile);
  });
  if (has_queue) queue.close();
}
#endif

template <class T, class Source>
__global__ void __launch_bounds__(ForwardShape<Source>::threads, 1)
    attention_tile_sm90(const __grid_constant__ AttentionProblem problem, ForwardWork work,
                        const __grid_constant__ Source source) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Shape = ForwardShape<Source>;
  constexpr int consumer_warps = 4 * Shape::consumers;
  let_next_kernel_start();
  auto& shared = *reinterpret_cast<typename Shape::Shared*>(dynamic_shared());
  const int warp = warp_index();
  if (warp < Shape::consumers) QueryQueue<Shape>(shared, warp).init();
  if (warp == consumer_warps) {
    Ring(shared_address(shared.key_barriers), Shape::stages).init(Source::arrivals, consumer_warps);
    Ring(shared_address(shared.value_barriers), Shape::stages).init(Source::arrivals, consumer_warps);
  }
  __syncthreads();
  wait_for_previous_kernel();
  mark_stray_outputs(problem);
  if (warp >= consumer_warps) {
    shrink_registers<Shape::producer_registers>();
    produce<T>(problem, work, source, shared, warp - consumer_warps);
  } else {
    grow_registers<Shape::consumer_registers>();
    ForwardConsumer<T, Source>(problem, shared, warp).run();
  }
#endif
}

}  // namespace qc::kernels
