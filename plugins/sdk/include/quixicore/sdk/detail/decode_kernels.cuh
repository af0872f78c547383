// dequantize and quantized_embedding on the GPU.
//
// A weight's bits are scattered over its block or tile. So for dequantize a warp first copies a piece of
// the weights to shared memory, in whole cache lines, and picks them apart there.
#pragma once

#include <quixicore/sdk/cuda/shared.cuh>
#include <quixicore/sdk/detail/decode.hpp>
#include <quixicore/sdk/detail/format_kernels.hpp>

namespace qc::sdk::detail {

QC_DEVICE void store_octet(void* row, qc_dtype dtype, int64_t column, const float (&v)[8]) {
  if (reinterpret_cast<uintptr_t>(row) % 16 != 0) {
    QC_UNROLL
    for (int i = 0; i < 8; ++i) store_float(row, dtype, column + i, v[i]);
  } else if (dtype == QC_F32) {
    static_cast<float4*>(row)[column / 4] = {v[0], v[1], v[2], v[3]};
    static_cast<float4*>(row)[column / 4 + 1] = {v[4], v[5], v[6], v[7]};
  } else if (dtype == QC_F16) {
    static_cast<uint4*>(row)[column / 8] = {F16::pack(v[0], v[1]), F16::pack(v[2], v[3]),
                                            F16::pack(v[4], v[5]), F16::pack(v[6], v[7])};
  } else {
    static_cast<uint4*>(row)[column / 8] = {BF16::pack(v[0], v[1]), BF16::pack(v[2], v[3]),
                                            BF16::pack(v[4], v[5]), BF16::pack(v[6], v[7])};
  }
}

// By a warp. The copy keeps the bytes' offset within 16, so `to` needs that much more room.
template <int MostBytes>
QC_DEVICE const uint8_t* stage_bytes(uint8_t* to, const uint8_t* from, int bytes) {
  const int skew = static_cast<int>(reinterpret_cast<uintptr_t>(from) % 16);
  const int head = smaller((16 - skew) % 16, bytes);
  const int tail = head + (bytes - head) / 16 * 16;
  to += skew;
  __syncwarp();
  QC_UNROLL
  for (int first = 0; first < MostBytes; first += 512) {
    const int at = head + first + 16 * lane_index();
    if (at < tail) copy_async(shared_address(to + at), from + at);
  }
  const int edge = lane_index() < 16 ? lane_index() : tail + lane_index() - 16;
  if (edge < (lane_index() < 16 ? head : bytes)) to[edge] = from[edge];
  wait_for_all_copies();
  __syncwarp();
  return to;
}

// The grid's warps take turns at the pieces of a row of `Length` columns each. Calls body(row, column).
template <int Length, class Body>
QC_DEVICE void for_each_piece(int64_t rows, int64_t cols, Body body) {
  const int64_t across = ceil_div<int64_t>(cols, Length);
  for (int64_t piece = grid_thread() / 32; piece < rows * across; piece += grid_threads() / 32)
    body(piece / across, static_cast<int>(piece % across) * Length);
}

template <class F>
__global__ void __launch_bounds__(decode_threads)
    decode_canonical(const __grid_constant__ PackedWeights w, const DenseWeights dense) {
  constexpr int most_bytes = canonical_piece_length / F::block_length * F::block_bytes;
  __shared__ __align__(16) uint8_t staged[decode_threads / 32][round_up(most_bytes + 16, 16)];
  const auto cols = static_cast<int>(w.info.cols);
  for_each_piece<canonical_piece_length>(w.experts * w.info.rows, cols, [&](int64_t index, int first) {
    const int64_t expert = w.experts == 1 ? 0 : index / w.info.rows;
    const Place place{&w.info, expert, index - expert * w.info.rows, first};
    const uint32_t length = smaller(canonical_piece_length, cols - first);
    const uint8_t* blocks = stage_bytes<most_bytes>(
        staged[threadIdx.x / 32], w.data + Layout<F>::geometry().block_offset(index, first, cols),
        length / F::block_length * F::block_bytes);
    void* out = dense.row(expert, place.row);
    QC_ROLLED
    for (uint32_t column = lane_index() * 8; column < length; column += 256) {
      float values[8];
      const CanonicalCodes<F> codes{blocks + column / F::block_length * F::block_bytes};
      decode_codes<F, 8>(codes, place.moved(0, column), values);
      store_octet(out, dense.dtype, first + column, values);
    }
  });
}

template <class F>
__global__ void __launch_bounds__(decode_threads)
    decode_prepared(const __grid_constant__ PackedWeights w, const DenseWeights dense) {
  using L = Layout<F>;
  constexpr int lanes_across = L::unit_length / 8;
  __shared__ __align__(16) uint8_t staged[decode_threads / 32][L::tile_bytes];
  const int64_t tiles_down = ceil_div<int64_t>(w.info.rows, tile_rows);
  for_each_piece<L::unit_length>(w.experts * tiles_down, w.info.cols, [&](int64_t index, int first) {
    const int64_t expert = w.experts == 1 ? 0 : index / tiles_down;
    const int64_t top = (index - expert * tiles_down) * tile_rows;
    const uint8_t* from = w.data + expert * w.expert_bytes + L::tile_offset(top, first, w.info.cols);
    uint8_t* tile = staged[threadIdx.x / 32];
    stage_bytes<L::tile_bytes>(tile, static_cast<const uint8_t*>(__builtin_assume_aligned(from, 16)),
                               L::tile_bytes);
    const uint32_t column = lane_index() % lanes_across * 8;
    const uint32_t rows = first + column < w.info.cols ? smaller<int64_t>(tile_rows, w.info.rows - top) : 0;
    QC_ROLLED
    for (uint32_t row = lane_index() / lanes_across; row < rows; row += 32 / lanes_across) {
      float values[8];
      decode_codes<F, 8>(prepared_codes<F>(tile, row, column), {&w.info, expert, top + row, first + column},
                         values);
      store_octet(dense.row(expert, top + row), dense.dtype, first + column, values);
    }
  });
}

// For formats that decode whole blocks, in either layout.
template <class F>
__global__ void __launch_bounds__(decode_threads)
    decode_directly(const __grid_constant__ PackedWeights w, const DenseWeights dense) {
  const int64_t across = w.info.cols / F::block_length;
  for (int64_t run = grid_thread(); run < w.experts * w.info.rows * across; run += grid_threads()) {
    const int64_t expert = run / across / w.info.rows;
    const int64_t row = run / across % w.info.rows;
    const int64_t column = run % across * F::block_length;
    float values[F::block_length / 8][8];
    decode_run<F, F::block_length>(w, expert, row, column, values[0]);
    for (int i = 0; i < F::block_length / 8; ++i)
      store_octet(dense.row(expert, row), dense.dtype, column + 8 * i, values[i]);
  }
}

template <class F>
__global__ void __launch_bounds__(decode_threads) look_up_rows(const __grid_constant__ Lookup job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int64_t across = job.table.info.cols / 8;
  for (int64_t run = grid_thread(); run < job.id_count * across; run += grid_threads()) {
    const int64_t token = run / across;
    const int64_t column = run % across * 8;
    float values[8] = {};
    if (job.has_row(token)) decode_run<F, 8>(job.table, 0, job.ids[token], column, values);
    QC_UNROLL
    for (int i = 0; i < 8; ++i) values[i] = job.finish(token, column + i, values[i]);
    store_octet(job.out.row(0, token), job.out.dtype, column, values);
  }
}

}  // namespace qc::sdk::detail
