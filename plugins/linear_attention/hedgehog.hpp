// Hedgehog in four steps: the features of q and k, two recurrences over them for the far keys' values and
// weights, and the softmax over the near keys, which ends each row.
#pragma once

#include "problems.hpp"

namespace qc::linear::hedgehog {

inline constexpr int head_length = 128;
inline constexpr int projections = head_length / 2;
inline constexpr int near_tokens = 2 * chunk_tokens;
inline constexpr float least_feature = 1e-6F;
inline constexpr float feature_gain = 0x1p14F;  // It lifts the least feature out of f16's subnormals.
inline constexpr float near_scale = 0.08838834765F;

// Every step reads all of this, so all find the same workspace.
struct Problem {
  EvenBatch batch;
  View maps[2];      // [head, column, projection], for q and for k
  View alpha, beta;  // [head]
  View state, state_weights;
  View features[2];              // as q and k
  View far_values, far_weights;  // f32, from token near_tokens on
  View ones;

  Problem(Arguments& in, bool narrow_features)
      : batch(in, head_length, head_length),
        maps{in.rows("q_map"), in.rows("k_map")},
        alpha(in.view("alpha")),
        beta(in.view("beta")),
        state(swapped(in.view("state"), 2, 3)),
        state_weights(in.view("state_weights").with_axis(2)) {
    const qc_dtype narrow = narrow_features ? batch.dtype : QC_F32;
    for (View& each : features) each = scratch(in, narrow, head_length);
    far_values = scratch(in, QC_F32, head_length);
    far_weights = scratch(in, QC_F32, 1);
    ones = {in.workspace<char>(chunk_length * sizeof(float)), batch.dtype};
  }

  [[nodiscard]] QC_HD int64_t tokens() const { return int64_t{batch.sequences} * batch.heads * batch.length; }

  struct Place {
    int sequence, token, head;

    [[nodiscard]] QC_HD Vector of(const View& tensor, int offset = 0) const {
      return tensor.row(sequence, token + offset, head);
    }
  };

  [[nodiscard]] QC_HD Place place(int64_t index) const {
    const int64_t head = index / batch.length;
    return {static_cast<int>(head / batch.heads), static_cast<int>(index % batch.length),
            static_cast<int>(head % batch.heads)};
  }

  // What multiplies the sums over the near keys, and over the far ones.
  [[nodiscard]] QC_HD Both<float> shares(Place at, float near_weights) const {
    const float near = beta.at<float>(at.head);
    const float far = at.token >= near_tokens ? alpha.at<float>(at.head) : 0;
    const float weights = at.token >= near_tokens ? at.of(far_weights, -near_tokens).get(0) : 0;
    const float inverse = 1 / (near * near_weights + far * weights + 1e-6F);
    return {near * inverse, far * inverse};
  }

 private:
  View scratch(Arguments& in, qc_dtype dtype, int columns) const {
    const int64_t row = int64_t{columns} * dtype_bytes(dtype);
    return {in.workspace<char>(tokens() * row),
            dtype,
            {row * batch.length * batch.heads, row, row * batch.length, 0}};
  }
};

// A thread takes a token of q or of k.
template <bool Narrow>
struct Features : Problem {
  explicit Features(Arguments& in) : Problem(in, Narrow) {}

  [[nodiscard]] Tasks tasks() const { return {2 * tokens(), 1}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& /*cg*/, int64_t task) const {
    const Place at = place(task / 2);
    const Vector x = at.of(task % 2 == 0 ? batch.q : batch.k);
    double projected[projections] = {};
    for (int i = 0; i < head_length; ++i) {
      for (int j = 0; j < projections; ++j)
        projected[j] += double{x.get(i)} * maps[task % 2].row(at.head, i).get(j);
    }
    for (int half = 0; half < 2; ++half) {
      const double sign = half == 0 ? 1 : -1;
      double most = -INFINITY;
      double total = 0;
      for (const double each : projected) most = larger(most, sign * each);
      for (const double each : projected) total += exp(sign * each - most);
      for (int j = 0; j < projections; ++j) {
        const auto feature = static_cast<float>(exp(sign * projected[j] - most) / total);
        at.of(features[task % 2]).put(half * projections + j, larger(feature, least_feature) * feature_gain);
      }
    }
    if (task < chunk_length) ones.row().put(task, 1);
  }
};

// A query reads the state after the chunk that lies two before its own. The last chunk is never written.
template <bool Narrow, bool OfWeights>
struct FarKeys : Recurrence {
  explicit FarKeys(Arguments& in) {
    const Problem problem(in, Narrow);
    static_cast<Recurrence&>(*this) = problem.batch;
    length = larger(length - chunk_tokens, 0);
    is_causal = false;
    segment = missing_queries = chunk_tokens;
    q = problem.features[0];
    q.data = q.row(0, near_tokens).data;
    k = problem.features[1];
    if (OfWeights) {
      v = problem.ones;
      value_length = 1;
    }
    o = OfWeights ? problem.far_weights : problem.far_values;
    state_out = OfWeights ? problem.state_weights : problem.state;
    state_scale = 1 / feature_gain;
    scale = state_scale * state_scale;
  }
};

// A thread takes a query.
template <bool Narrow>
struct NearKeys : Problem {
  explicit NearKeys(Arguments& in) : Problem(in, Narrow) {}

  [[nodiscard]] Tasks tasks() const { return {tokens(), 1}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& /*cg*/, int64_t task) const {
    const Place at = place(task);
    const int count = smaller(at.token, at.token % chunk_tokens + chunk_tokens) + 1;
    double weights[near_tokens] = {};  // of the key that lies so far back
    double most = -INFINITY;
    for (int back = 0; back < count; ++back) {
      for (int i = 0; i < head_length; ++i)
        weights[back] += double{at.of(batch.q).get(i)} * at.of(batch.k, -back).get(i);
      most = larger(most, weights[back]);
    }
    double total = 0;
    for (int back = 0; back < count; ++back)
      total += weights[back] = exp((weights[back] - most) * near_scale);
    const auto [near, far] = shares(at, static_cast<float>(total));
    for (int i = 0; i < head_length; ++i) {
      double sum = 0;
      for (int back = 0; back < count; ++back) sum += weights[back] * at.of(batch.v, -back).get(i);
      const float far_sum = at.token >= near_tokens ? at.of(far_values, -near_tokens).get(i) : 0;
      at.of(batch.o).put(i, static_cast<float>(near * sum + far * far_sum));
    }
  }
};

// Runs the recurrences as one device does, and the other steps as another.
template <class Recurrences, class Others>
struct Steps {
  static constexpr int32_t type = Recurrences::type;

  template <class Job>
  using Runner = typename std::conditional_t<std::is_base_of_v<Recurrence, Job>, Recurrences,
                                             Others>::template Runner<Job>;
};

template <class Recurrences, class Others>
void add_operation(Plugin& plugin) {
  constexpr bool narrow = Recurrences::type == QC_CUDA;
  add_jobs<Steps<Recurrences, Others>, Features<narrow>, FarKeys<narrow, false>, FarKeys<narrow, true>,
           NearKeys<narrow>>(plugin, "hedgehog_attention");
}

}  // namespace qc::linear::hedgehog
