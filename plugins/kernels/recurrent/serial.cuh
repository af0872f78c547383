// The recurrence token by token in f32, for decoding and for whatever the chunked kernel does not take. The
// rows of S are independent: a warp holds a few, with its lanes along the key.
#pragma once

#include <kernels/common/divisor.hpp>
#include <kernels/recurrent/problem.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels::recurrent {

inline constexpr int serial_threads = 128;

QC_HD constexpr int serial_rows(int per_lane) { return per_lane <= 4 ? 8 : 4; }

template <int PerLane>
struct SerialRows {
  static constexpr int rows = serial_rows(PerLane);

  const Recurrence& problem;
  Sequence sequence;
  int head;
  int key_head;
  int first_row;
  bool is_valid = true;
  float state[rows][PerLane] = {};

  QC_DEVICE static int column_of(int i) {
    return PerLane == 4 ? 4 * lane_index() + i : 32 * i + lane_index();
  }

  template <bool Stores>
  QC_DEVICE void move_state(const View& stored) {
    char* const corner = stored.row(sequence.slot, head, first_row).data;
    const int rows_left = problem.value_length - first_row;
    if constexpr (PerLane == 4) {
      const int64_t offsets = reinterpret_cast<int64_t>(corner) | stored.strides[2] | 4 * problem.key_length;
      if (offsets % 16 == 0 && stored.strides[3] == 4) {
        QC_UNROLL
        for (int row = 0; row < rows; ++row) {
          if (row >= rows_left || column_of(0) >= problem.key_length) continue;
          float4& four = reinterpret_cast<float4*>(corner + row * stored.strides[2])[lane_index()];
          float(&own)[4] = state[row];
          if constexpr (Stores) {
            four = {own[0], own[1], own[2], own[3]};
          } else {
            const float4 given = four;
            memcpy(own, &given, sizeof given);
          }
        }
        return;
      }
    }
    QC_UNROLL
    for (int e = 0; e < rows * PerLane; ++e) {
      const int column = column_of(e % PerLane);
      if (e / PerLane >= rows_left || column >= problem.features()) continue;
      auto& kept =
          *reinterpret_cast<float*>(corner + e / PerLane * stored.strides[2] + column * stored.strides[3]);
      float& own = state[e / PerLane][e % PerLane];
      Stores ? kept = own : own = kept;
    }
  }

  QC_DEVICE void load_key(const View& tensor, int token, float (&key)[PerLane]) const {
    const Vector row = problem.values(tensor, sequence, token, key_head);
    const auto load_as = [&](qc_dtype dtype) {
      QC_UNROLL
      for (int i = 0; i < PerLane; ++i) {
        key[i] = column_of(i) >= problem.features() ? 0
                 : PerLane > 4                      ? problem.feature(row, column_of(i))
                                                    : load_float(row.data, dtype, column_of(i));
      }
    };
    // With the dtype known, the loads overlap.
    PerLane > 4 || row.dtype == QC_F32 ? load_as(QC_F32)
    : row.dtype == QC_F16              ? load_as(QC_F16)
                                       : load_as(QC_BF16);
  }

  // Lane i gets row i % rows of S times the key. Each trade halves the rows that a lane is left with.
  QC_DEVICE float recalled(const float (&key)[PerLane]) const {
    float acc[rows] = {};
    QC_UNROLL
    for (int e = 0; e < rows * PerLane; ++e)
      acc[e / PerLane] = fmaf(state[e / PerLane][e % PerLane], key[e % PerLane], acc[e / PerLane]);
    QC_UNROLL
    for (int half = rows / 2; half > 0; half /= 2) {
      const bool is_upper = (lane_index() & half) != 0;
      QC_UNROLL
      for (int i = 0; i < rows / 2; ++i) {
        if (i >= half) continue;
        const float given = __shfl_xor_sync(~0U, is_upper ? acc[i] : acc[i + half], half);
        acc[i] = (is_upper ? acc[i + half] : acc[i]) + given;
      }
    }
    QC_UNROLL
    for (int distance = rows; distance < 32; distance *= 2) acc[0] += __shfl_xor_sync(~0U, acc[0], distance);
    return acc[0];
  }

  // Lane i moves the value and the output of row i.
  [[nodiscard]] QC_DEVICE bool has_row() const {
    return lane_index() < rows && first_row + lane_index() < problem.value_length;
  }

  QC_DEVICE void write(int token) {
    float key[PerLane];
    load_key(problem.k, token, key);
    float own =
        has_row() ? problem.values(problem.v, sequence, token, head).get(first_row + lane_index()) : 0;
    const float beta =
        problem.beta.present() ? problem.values(problem.beta, sequence, token, head).get(0) : 0;
    const float change = problem.decay_minus_one(problem.stored_decay(sequence, token, head, is_valid));
    QC_UNROLL
    for (int e = 0; e < rows * PerLane; ++e) {
      float& each = state[e / PerLane][e % PerLane];
      each = fmaf(change, each, each);
    }
    if (problem.beta.present()) own = beta * (own - recalled(key));
    QC_UNROLL
    for (int row = 0; row < rows; ++row) {
      const float value = __shfl_sync(~0U, own, row);
      QC_UNROLL
      for (int i = 0; i < PerLane; ++i) state[row][i] = fmaf(value, key[i], state[row][i]);
    }
  }

  QC_DEVICE void read(int token) const {
    float query[PerLane];
    load_key(problem.q, token, query);
    const float own = recalled(query);
    if (has_row())
      problem.values(problem.o, sequence, token, head).put(first_row + lane_index(), problem.scale * own);
  }
};

// Which sequences a launch takes, and how it finds a warp's rows.
struct SerialRun {
  int longest;
  Divisor by_parts, by_heads, by_heads_per_key;
};

// Takes the sequences of at most `longest` tokens, and marks the outputs that no sequence writes.
template <int PerLane>
__global__ void __launch_bounds__(serial_threads, PerLane == 4 ? 9 : 7)
    run_serially(const __grid_constant__ Recurrence problem, SerialRun run) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int parts = ceil_div(problem.value_length, serial_rows(PerLane));
  const int warp = static_cast<int>(blockIdx.x) * (serial_threads / 32) + warp_index();
  const int head = run.by_parts.quotient(warp);  // among all sequences'
  const int index = run.by_heads.quotient(head);
  if (index >= problem.sequences) return;
  SerialRows<PerLane> rows{problem, problem.presumed_sequence(index), head - index * problem.heads,
                           run.by_heads_per_key.quotient(head - index * problem.heads),
                           (warp - head * parts) * serial_rows(PerLane)};
  // The batch is checked while the state is on its way.
  if (rows.sequence.has_state && rows.sequence.length <= run.longest)
    rows.template move_state<false>(problem.state_in);
  const CheckedBatch checked = problem.checked_batch();
  if (!checked.covers_all_tokens() || rows.sequence.length < 0) {
    const Sequence sequence = problem.sequence(checked, index);
    if (rows.has_row()) problem.mark_outputs(checked, sequence, rows.head, rows.first_row + lane_index());
    __syncwarp();
    if (sequence.length < 0) return;
  }
  if (rows.sequence.length > run.longest) return;
  problem.for_each_token(
      rows.sequence, [&](int token) { rows.write(token); }, [&](int token) { rows.read(token); });
  if (!rows.is_valid && rows.has_row())
    problem.spoil_outputs(rows.sequence, rows.head, rows.first_row + lane_index());
  if (!rows.is_valid || !problem.state_out.present()) return;
  QC_UNROLL
  for (auto& row : rows.state) {
    QC_UNROLL
    for (float& each : row) each *= problem.state_scale;
  }
  rows.template move_state<true>(problem.state_out);
}

}  // namespace qc::kernels::recurrent
