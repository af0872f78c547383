// dequantize and quantized_embedding on the GPU.
//
// A weight's bits are scattered over its block or tile. So for dequantize a warp first copies a piece of
// the weights to shared memory, in whole cache lines, and picks them apart there.
#pragma once

#include <kernels/codec/decode.hpp>
#include <kernels/format/kernels.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::kernels {

// Writes eight neighbouring weights at a time, a fixed number of elements apart.
class OctetWriter {
 public:
  QC_DEVICE OctetWriter(void* row, qc_dtype dtype, int64_t column, int64_t step)
      : at_(static_cast<char*>(row) + column * float_bytes(dtype)),
        step_(step * float_bytes(dtype)),
        dtype_(dtype),
        vector_dtype_((reinterpret_cast<uintptr_t>(at_) | step_) % 16 == 0 ? dtype : 0) {}

  QC_DEVICE void write(const float (&v)[8]) {
    if (vector_dtype_ == QC_F16) {
      write_pairs<F16>(v);
    } else if (vector_dtype_ == QC_BF16) {
      write_pairs<BF16>(v);
    } else if (vector_dtype_ == QC_F32) {
      reinterpret_cast<float4*>(at_)[0] = {v[0], v[1], v[2], v[3]};
      reinterpret_cast<float4*>(at_)[1] = {v[4], v[5], v[6], v[7]};
    } else {
      write_singly(v);
    }
    at_ += step_;
  }

 private:
  template <class T>
  QC_DEVICE void write_pairs(const float (&v)[8]) const {
    *reinterpret_cast<uint4*>(at_) = {T::pack(v[0], v[1]), T::pack(v[2], v[3]), T::pack(v[4], v[5]),
                                      T::pack(v[6], v[7])};
  }

  QC_DEVICE void write_singly(const float (&v)[8]) const {
    QC_UNROLL
    for (int i = 0; i < 8; i += 2) {
      if (dtype_ == QC_F32) {
        reinterpret_cast<float*>(at_)[i] = v[i];
        reinterpret_cast<float*>(at_)[i + 1] = v[i + 1];
      } else {
        const uint32_t pair = dtype_ == QC_F16 ? F16::pack(v[i], v[i + 1]) : BF16::pack(v[i], v[i + 1]);
        reinterpret_cast<uint16_t*>(at_)[i] = static_cast<uint16_t>(pair);
        reinterpret_cast<uint16_t*>(at_)[i + 1] = static_cast<uint16_t>(pair >> 16);
      }
    }
  }

  char* at_;
  int64_t step_;
  qc_dtype dtype_;
  qc_dtype vector_dtype_;  // 0 when the writes are not aligned
};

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
__global__ void __launch_bounds__(decode_threads, 8)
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
    // A lane keeps its position within a block, so where its bits lie is worked out once.
    const uint32_t own = lane_index() * 8;
    const uint32_t position = own % F::block_length;
    CanonicalCodes<F> codes{blocks + own / F::block_length * F::block_bytes};
    OctetWriter out(dense.row(expert, place.row), dense.dtype, first + own, 256);
    QC_ROLLED
    for (uint32_t column = own; column < length;
         column += 256, codes.bytes += 256 / F::block_length * F::block_bytes) {
      float values[8];
      decode_codes<F, 8>(codes, place.moved(0, column - position), position, values);
      out.write(values);
    }
  });
}

template <class F>
__global__ void __launch_bounds__(decode_threads, 8)
    decode_prepared(const __grid_constant__ PackedWeights w, const DenseWeights dense) {
  using L = Layout<F>;
  constexpr int lanes_across = L::k_block_cols / 8;
  constexpr int rows_at_once = 32 / lanes_across;
  __shared__ __align__(16) uint8_t staged[decode_threads / 32][L::tile_bytes];
  const int64_t tiles_down = ceil_div<int64_t>(w.info.rows, tile_rows);
  for_each_piece<L::k_block_cols>(w.experts * tiles_down, w.info.cols, [&](int64_t index, int first) {
    const int64_t expert = w.experts == 1 ? 0 : index / tiles_down;
    const int64_t top = (index - expert * tiles_down) * tile_rows;
    const uint8_t* from = w.data + expert * w.expert_bytes + L::tile_offset(top, first, w.info.cols);
    uint8_t* tile = staged[threadIdx.x / 32];
    stage_bytes<L::tile_bytes>(tile, static_cast<const uint8_t*>(__builtin_assume_aligned(from, 16)),
                               L::tile_bytes);
    const uint32_t column = lane_index() % lanes_across * 8;
    const uint32_t rows = first + column < w.info.cols ? smaller<int64_t>(tile_rows, w.info.rows - top) : 0;
    const uint32_t position = column % F::block_length;
    const uint32_t first_row = lane_index() / lanes_across;
    OctetWriter out(dense.row(expert, top + first_row), dense.dtype, first + column,
                    rows_at_once * dense.row_stride);
    // Within each half of the tile, a lane's bits lie at the same place of every row's words.
    QC_ROLLED
    for (uint32_t half = 0; half < 2; ++half) {
      QC_ROLLED
      for (uint32_t down = first_row; down < 8 && 8 * half + down < rows; down += rows_at_once) {
        const uint32_t row = 8 * half + down;
        float values[8];
        decode_codes<F, 8>(PreparedCodes<F>{tile, {half, down}, column - position},
                           {&w.info, expert, top + row, first + column - position}, position, values);
        out.write(values);
      }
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
    OctetWriter out(dense.row(expert, row), dense.dtype, column, 8);
    for (int i = 0; i < F::block_length / 8; ++i) out.write(values[i]);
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
    OctetWriter(job.out.row(0, token), job.out.dtype, column, 0).write(values);
  }
}

}  // namespace qc::kernels
