// The recurrence token by token in f32, for decoding and for whatever the chunked kernel does not take. The
// rows of S are independent: a warp holds a few, with its lanes along the key.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>
#include <quixicore/sdk/detail/recurrent/problem.hpp>

namespace qc::sdk::recurrent {

inline constexpr int serial_threads = 128;

QC_HD constexpr int serial_rows(int per_lane) { return per_lane <= 4 ? 8 : 4; }

template <int PerLane>
struct SerialRows {
  static constexpr int rows = serial_rows(PerLane);

  const Recurrence& problem;
  Sequence sequence;
  int head;
  int first_row;
  bool is_valid = true;
  float state[rows][PerLane] = {};

  template <class Visit>
  QC_DEVICE void for_each_state(const View& stored, Visit visit) {
    QC_UNROLL
    for (int e = 0; e < rows * PerLane; ++e) {
      const int row = first_row + e / PerLane;
      const int column = e % PerLane * 32 + lane_index();
      if (row < problem.value_length && column < problem.features())
        visit(state[e / PerLane][e % PerLane], stored.at<float>(sequence.slot, head, row, column));
    }
  }

  QC_DEVICE void load_key(const View& tensor, int token, float (&key)[PerLane]) const {
    const Vector row = problem.keys(tensor, sequence, token, head);
    QC_UNROLL
    for (int i = 0; i < PerLane; ++i) {
      const int column = 32 * i + lane_index();
      key[i] = column >= problem.features() ? 0
               : PerLane > 4                ? problem.feature(row, column)
                                            : row.get(column);
    }
  }

  QC_DEVICE float recalled(int row, const float (&key)[PerLane]) const {
    float sum = 0;
    QC_UNROLL
    for (int i = 0; i < PerLane; ++i) sum = fmaf(state[row][i], key[i], sum);
    return warp_reduce(sum, Add{});
  }

  // Lane i moves the value and the output of row i.
  [[nodiscard]] QC_DEVICE bool has_row() const {
    return lane_index() < rows && first_row + lane_index() < problem.value_length;
  }

  QC_DEVICE void write(int token) {
    float key[PerLane];
    load_key(problem.k, token, key);
    const float own =
        has_row() ? problem.values(problem.v, sequence, token, head).get(first_row + lane_index()) : 0;
    const float beta =
        problem.beta.present() ? problem.values(problem.beta, sequence, token, head).get(0) : 0;
    const float change = problem.decay_minus_one(problem.stored_decay(sequence, token, head, is_valid));
    QC_UNROLL
    for (int row = 0; row < rows; ++row) {
      QC_UNROLL
      for (float& each : state[row]) each = fmaf(change, each, each);
      float value = __shfl_sync(~0U, own, row);
      if (problem.beta.present()) value = beta * (value - recalled(row, key));
      QC_UNROLL
      for (int i = 0; i < PerLane; ++i) state[row][i] = fmaf(value, key[i], state[row][i]);
    }
  }

  QC_DEVICE void read(int token) const {
    float query[PerLane];
    load_key(problem.q, token, query);
    float own = 0;
    QC_UNROLL
    for (int row = 0; row < rows; ++row) {
      const float sum = recalled(row, query);
      if (row == lane_index()) own = sum;
    }
    if (has_row())
      problem.values(problem.o, sequence, token, head).put(first_row + lane_index(), problem.scale * own);
  }
};

// Takes the sequences of at most `longest` tokens.
template <int PerLane>
__global__ void __launch_bounds__(serial_threads)
    run_serially(const __grid_constant__ Recurrence problem, int longest) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int parts = ceil_div(problem.value_length, serial_rows(PerLane));
  const uint32_t warp = blockIdx.x * (serial_threads / 32) + warp_index();
  const int index = warp / parts / problem.heads;
  if (index >= problem.sequences) return;
  SerialRows<PerLane> rows{problem, problem.sequence(index), static_cast<int>(warp / parts % problem.heads),
                           static_cast<int>(warp % parts) * serial_rows(PerLane)};
  if (rows.sequence.length < 0 || rows.sequence.length > longest) return;
  if (rows.sequence.has_state)
    rows.for_each_state(problem.state_in, [](float& own, float given) { own = given; });
  problem.for_each_token(
      rows.sequence, [&](int token) { rows.write(token); }, [&](int token) { rows.read(token); });
  if (rows.is_valid && problem.state_out.present())
    rows.for_each_state(problem.state_out, [&](float own, float& kept) { kept = own * problem.state_scale; });
}

}  // namespace qc::sdk::recurrent
