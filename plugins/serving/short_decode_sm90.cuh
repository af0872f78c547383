// paged_decode for a few short sequences, where the launch that joins the parts would take as long as all
// else. A cluster takes one head group of one sequence, and its warps share out the keys. Their parts meet in
// shared memory: first in each block, and then in the block that writes that piece of the output.
#pragma once

#include <kernels/qgemm/scheduler/schedules.hpp>
#include <quixicore/sdk/cuda/cluster.cuh>
#include <quixicore/sdk/cuda/launch.hpp>

#include "paged_decode.cuh"

namespace qc::serving {

// Shared memory: | each warp's queries and tiles, which then take its part | barrier | reduce buffer |
template <int Width>
struct ShortShape : PagedShape<Width, KvFormat::plain, 2> {
  using Base = PagedShape<Width, KvFormat::plain, 2>;
  static constexpr int blocks = 8;
  static constexpr int most_warps = 8;
  static constexpr int most_tiles = 4;  // of a warp. With more, the general kernel is the quicker.
  static constexpr int row_pieces = ceil_div(Width, merged_columns);

  // What one block has of one piece.
  struct Partial {
    float4 acc[32];
    float4 mass;
  };

  QC_DEVICE static Part part_of(int warp, int rows) {
    constexpr int stride = Width + 8;  // against bank conflicts
    auto* const acc = reinterpret_cast<float*>(dynamic_shared() + warp * Base::shared_bytes);
    return {reinterpret_cast<RowMass*>(acc + Base::head_rows * stride), acc, stride, rows};
  }

  static int block_bytes(int warps, int group) {
    const int partials = round_up(smaller(group, +Base::head_rows) * row_pieces, blocks);
    return warps * Base::shared_bytes + 16 + partials * int{sizeof(Partial)};
  }
};

#if __CUDA_ARCH__ >= 900
template <class T, int Width>
struct ShortBlock {
  using Shape = ShortShape<Width>;
  using Partial = typename Shape::Partial;

  const AttentionProblem& problem;
  int kv_head;
  int first_row;
  int warp = warp_index();
  int warps = static_cast<int>(blockDim.x / 32);
  int rank = static_cast<int>(blockIdx.x);
  int pieces = smaller(problem.group - first_row, +Shape::head_rows) * Shape::row_pieces;
  int own_pieces = (pieces - rank + Shape::blocks - 1) / Shape::blocks;
  Partial* reduce_buffer = reinterpret_cast<Partial*>(dynamic_shared() + warps * Shape::shared_bytes + 16);
  Barrier arrived{shared_address(reduce_buffer) - 16};

  // Nothing may be sent before all blocks have set up their barriers.
  QC_DEVICE void init_reduce_buffer() const {
    if (threadIdx.x == 0) arrived.init(1);
    cluster_arrive();
    cluster_wait();
    if (threadIdx.x == 0) arrived.arrive_expecting(own_pieces * Shape::blocks * sizeof(Partial));
  }

  [[nodiscard]] QC_DEVICE QueryRows rows(const Faults& faults) const {
    const Sequence sequence = problem.decoding_sequence<true>(static_cast<int>(blockIdx.z), faults);
    return QueryRows::of(problem, sequence, kv_head, first_row, Shape::head_rows);
  }

  [[nodiscard]] QC_DEVICE KeyRange own_keys(const QueryRows& head_group) const {
    const KeyRange all = problem.visible_keys(head_group.sequence, 0, 0);
    const EvenSplit split(ceil_div(all.end - all.begin, +Shape::tile_keys), warps * Shape::blocks);
    const Share tiles = split[warp * Shape::blocks + rank];
    const auto key = [&](int tile) { return smaller(all.begin + tile * Shape::tile_keys, all.end); };
    return uniform_range({key(tiles.begin), key(tiles.end)});
  }

  QC_DEVICE void send_pieces() const {
    QC_ROLLED
    for (int piece = warp; piece < pieces; piece += warps) {
      const int row = piece / Shape::row_pieces;
      Merged own;
      own.add_all(0, 1, warps, [&](int other) -> Merged {
        const Part part = Shape::part_of(other, 0);
        return {*reinterpret_cast<const float4*>(part.acc(row) + smaller(column_of(piece), Width - 4)),
                part.masses[row]};
      });
      const int receiver = piece % Shape::blocks;
      const Partial& partial = reduce_buffer[piece - receiver + rank];
      send_to_block(receiver, shared_address(&partial.acc[lane_index()]), own.acc, arrived);
      if (lane_index() == 0)
        send_to_block(receiver, shared_address(&partial.mass), {own.mass.largest, own.mass.total}, arrived);
    }
  }

  QC_DEVICE void write_pieces() const {
    QC_ROLLED
    for (int turn = warp; turn < own_pieces; turn += warps) {
      const int piece = turn * Shape::blocks + rank;
      const int head = kv_head * problem.group + first_row + piece / Shape::row_pieces;
      const RowPlace place{static_cast<int>(blockIdx.z), 0, head};
      const float sink = problem.scoring.sink(head);
      arrived.wait(0);
      Merged all;
      all.template add<Shape::blocks>(0, 1, Shape::blocks, [&](int sender) -> Merged {
        const Partial& partial = reduce_buffer[turn * Shape::blocks + sender];
        return {partial.acc[lane_index()], {partial.mass.x, partial.mass.y}};
      });
      const RowTotal total = all.mass.with_sink(sink);
      const int column = column_of(piece);
      if (column == 0 && problem.lse.present()) problem.log_sum(place) = total.lse;
      all.store(problem.output(place), column, problem.v.length, total.factor);
    }
  }

  QC_DEVICE static int column_of(int piece) {
    return piece % Shape::row_pieces * merged_columns + 4 * lane_index();
  }
};
#endif

// The grid is a cluster by head groups by sequences.
template <class T, int Width>
__global__ void __launch_bounds__(32 * ShortShape<Width>::most_warps, 1)
    short_decode_sm90(const __grid_constant__ AttentionProblem problem) {
#if __CUDA_ARCH__ >= 900
  using Shape = ShortShape<Width>;
  using Tile = typename Shape::Tile;
  let_next_kernel_start();
  const int per_head = ceil_div(problem.group, +Shape::head_rows);
  const auto head_group = static_cast<int>(blockIdx.y);
  const ShortBlock<T, Width> block{problem, head_group / per_head, head_group % per_head * Shape::head_rows};
  const SharedTile<Width> q{dynamic_shared() + block.warp * Shape::shared_bytes};
  if (problem.k.length < Width) Tile::clear(q.bytes + Shape::query_bytes, 2);
  block.init_reduce_buffer();
  prefetch_parameter(problem);
  const QueryRows guess = block.rows({});
  prefetch_tiles<Tile, Shape::most_tiles>(problem, guess, block.own_keys(guess));
  wait_for_previous_kernel();
  const QueryRows rows = block.rows(problem.faults);
  OwnStages<Tile> stages(problem, q.bytes + Shape::query_bytes, false);
  attend_to_range<T, Width, KvFormat::plain, 2>(problem, rows, block.own_keys(rows), q, stages,
                                                [&] { return Shape::part_of(block.warp, rows.count); });
  __syncthreads();
  block.send_pieces();
  block.write_pieces();
#endif
}

class ShortDecoding {
 public:
  template <int Width>
  ShortDecoding(const Planning& planning, const AttentionProblem& planned, ShortShape<Width> shape)
      : function_(planning,
                  planned.dtype == QC_F16 ? short_decode_sm90<F16, Width> : short_decode_sm90<BF16, Width>,
                  true) {
    const qc_gpu_info& gpu = *planning.raw().gpu;
    // Half of a multiprocessor is left to the kernels before and after.
    const int budget = smaller(gpu.shared_bytes_per_block, gpu.shared_bytes_per_multiprocessor / 2 - 1024);
    int warps = shape.most_warps;
    while (warps > 1 && shape.block_bytes(warps, planned.group) > budget) --warps;
    const int head_groups = planned.kv_heads * ceil_div(planned.group, +shape.head_rows);
    grid_ = {dim3(shape.blocks, head_groups), 32 * warps, shape.block_bytes(warps, planned.group),
             shape.blocks, true};
    most_sequences_ = gpu.multiprocessors / larger(head_groups * shape.blocks, 1);
    most_tokens_ = shape.most_tiles * warps * shape.blocks * shape.tile_keys;
  }

  // The lengths are on the device, so this goes by the room in the block table.
  [[nodiscard]] bool serves(const AttentionProblem& problem) const {
    const int window = problem.scoring.window;
    return problem.queries.count <= most_sequences_ &&
           (problem.keys.tokens <= most_tokens_ || (window > 0 && window <= most_tokens_));
  }

  void launch(const Call& call, const AttentionProblem& problem) const {
    Grid grid = grid_;
    grid.blocks.z = problem.queries.count;
    function_.launch(call, grid, problem);
  }

 private:
  GpuKernel<AttentionProblem> function_;
  Grid grid_{};
  int most_sequences_ = 0, most_tokens_ = 0;
};

}  // namespace qc::serving
