// The shared memory of short_decode_sm90, and how the blocks of a cluster join their parts. Each 16 columns
// of the output have a block that writes them, and all send it theirs.
#pragma once

#include <quixicore/sdk/cuda/cluster.cuh>

#include "cache_tile.cuh"
#include "parts.cuh"

namespace qc::serving {

struct ShortShape {
  static constexpr int most_blocks = 8;  // of a cluster
  static constexpr int head_rows = 8;
  static constexpr int warps = head_rows;
};

// It leaves half of an SM to the kernels before and after.
template <int Width>
struct ShortStorage : ShortShape {
  using Tile = CacheTile<Width, KvFormat::plain>;  // of 32 keys, or of 32 values
  static constexpr int key_warps = smaller(640 / Width, +warps);
  static constexpr int keys = 32 * key_warps;
  static constexpr int column_tiles = Width / 16;

  uint8_t tiles[2][key_warps * Tile::bytes];
  uint8_t new_rows[(head_rows + 2) * SharedTile<Width>::stride];  // the queries, the key and the value
  float scores[head_rows][keys + 4];  // Weights of T then take the start of each row.
  float biases[keys];
  float rescale[head_rows];
  float4 sent_acc[larger(column_tiles, +most_blocks)][32];  // by the receiver's tile and then by sender
  float4 sent_masses[most_blocks][head_rows];
  uint64_t barrier;
};

#if __CUDA_ARCH__ >= 900
template <int Width>
struct ShortBlock {
  using Storage = ShortStorage<Width>;
  static constexpr int warp_tiles = ceil_div(Storage::column_tiles, Storage::warps);

  const AttentionProblem& problem;
  int kv_head;
  int first_row;
  Storage& shared = *reinterpret_cast<Storage*>(dynamic_shared());
  int batch = static_cast<int>(blockIdx.z);
  int warp = warp_index();
  int blocks = static_cast<int>(gridDim.x);  // 2, 4 or 8
  int rank = static_cast<int>(blockIdx.x);
  int heads = smaller(problem.group - first_row, +Storage::head_rows);
  int first_head = kv_head * problem.group + first_row;
  int own_tiles = (Storage::column_tiles - rank + blocks - 1) >> (__ffs(blocks) - 1);
  Barrier arrived{shared_address(&shared.barrier)};

  // Nothing may be sent before all blocks have set up their barriers.
  QC_DEVICE void join_cluster() const {
    if (threadIdx.x == 0) arrived.init(1);
    cluster_arrive();
    cluster_wait();
    if (threadIdx.x == 0 && own_tiles > 0)
      arrived.arrive_expecting(blocks * (32 * own_tiles + heads) * sizeof(float4));
  }

  // A warp has the mass of one head, and the tiles warp, warp + 8 and so on of all heads.
  QC_DEVICE void send(const float (&acc)[warp_tiles][4], RowMass mass) const {
    const auto put = [&](int receiver, const float4& place, float4 value) {
      send_to_block(receiver, shared_address(&place), value, arrived);
    };
    QC_UNROLL
    for (int i = 0; i < warp_tiles; ++i) {
      const int tile = warp + i * Storage::warps, receiver = tile & (blocks - 1);
      if (tile < Storage::column_tiles)
        put(receiver, shared.sent_acc[tile - receiver + rank][lane_index()],
            {acc[i][0], acc[i][1], acc[i][2], acc[i][3]});
    }
    if (warp < heads && lane_index() < smaller(blocks, +Storage::column_tiles))
      put(lane_index(), shared.sent_masses[rank][warp], {mass.largest, mass.total});
  }

  // A thread for each column of each head in a tile.
  QC_DEVICE void write_outputs() const {
    const int row = static_cast<int>(threadIdx.x) / 16 % Storage::head_rows, within = lane_index() % 16;
    const int first_tile = warp / 4;
    if (row >= heads || first_tile >= own_tiles) return;
    const RowPlace place{batch, 0, first_head + row};
    const float sink = problem.scoring.sink(place.head);
    const Vector output = problem.output(place);
    const float* const own_acc = &shared.sent_acc[0][within % 8 * 4 + row / 2].x + within / 8 * 2 + row % 2;
    arrived.wait(0);
    RowMass masses[Storage::most_blocks], all;
    QC_UNROLL
    for (int i = 0; i < Storage::most_blocks; ++i) {
      if (i < blocks) masses[i] = reinterpret_cast<const RowMass&>(shared.sent_masses[i][row]);
      all.largest = fmaxf(all.largest, masses[i].largest);
    }
    float shares[Storage::most_blocks];
    QC_UNROLL
    for (int i = 0; i < Storage::most_blocks; ++i) {
      shares[i] = quick_exp2((masses[i].largest - (all.largest == -INFINITY ? 0 : all.largest)) * log2_of_e);
      all.total = fmaf(shares[i], masses[i].total, all.total);
    }
    const RowTotal total = all.with_sink(sink);
    QC_ROLLED
    for (int tile = first_tile; tile < own_tiles; tile += Storage::warps / 4) {
      float sum = 0;
      QC_UNROLL
      for (int i = 0; i < Storage::most_blocks; ++i) {
        if (i < blocks) sum = fmaf(shares[i], own_acc[(tile * blocks + i) * 128], sum);
      }
      const int column = (tile * blocks + rank) * 16 + within;
      if (column < problem.v.length) put(output, column, sum * total.factor);
      if (column == 0 && problem.lse.present()) problem.log_sum(place) = total.lse;
    }
  }

 private:
  // Vector::put, with no branch.
  QC_DEVICE static void put(Vector row, int column, float value) {
    const uint32_t pair = row.dtype == QC_F16 ? F16::pack(value, 0) : BF16::pack(value, 0);
    if (row.dtype == QC_F32) reinterpret_cast<float*>(row.data)[column] = value;
    if (row.dtype != QC_F32) reinterpret_cast<uint16_t*>(row.data)[column] = static_cast<uint16_t>(pair);
  }
};
#endif

}  // namespace qc::serving
