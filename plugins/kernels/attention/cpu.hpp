// Attention on the CPU, with accumulators in f64.
#pragma once

#include <kernels/attention/stray_rows.hpp>
#include <kernels/common/first_fault.hpp>

#include <algorithm>
#include <span>

namespace qc::kernels {

inline std::vector<float> decoded_row(const StoredRows& rows, RowPlace place) {
  std::vector<float> values(rows.length, NAN);
  for (int i = 0; i < rows.length && !place.is_bad(); ++i) values[i] = rows.value(place, i);
  return values;
}

inline double dot(std::span<const float> a, std::span<const float> b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += double{a[i]} * b[i];
  return total;
}

inline void add_multiple(std::span<double> acc, double factor, std::span<const float> values) {
  for (size_t i = 0; i < acc.size(); ++i) acc[i] += factor * values[i];
}

inline void store_row(Vector to, std::span<const double> acc, double factor) {
  for (size_t i = 0; i < acc.size(); ++i)
    to.put(static_cast<int64_t>(i), static_cast<float>(acc[i] * factor));
}

// The keys and values that some query of a sequence sees in one KV head.
class DecodedHead {
 public:
  // A problem with a cache of its own kind has decoded(side, place).
  template <class Problem>
  DecodedHead(const Problem& problem, const Sequence& sequence, int kv_head)
      : problem_(problem),
        sequence_(sequence),
        scale_(double{problem.scoring.scale} * problem.k.head_scale(kv_head, problem.faults, "k_scale")),
        range_(keys_of_any_query()),
        rows_(range_.end - range_.begin) {
    parallel_for(std::ssize(rows_), [&](int64_t i) {
      const PageEntry entry = problem.look_up(sequence, range_.begin + static_cast<int>(i), range_.end);
      const RowPlace place = problem.table.place(entry, sequence.batch, kv_head, problem.faults);
      const auto decoded = [&](int side) {
        if constexpr (requires { problem.decoded(side, place); }) {
          if (place.exists()) return problem.decoded(side, place);
        }
        return decoded_row(side == 0 ? problem.k : problem.v, place);
      };
      if (place.exists() || place.is_bad()) rows_[i] = {decoded(0), decoded(1)};
    });
  }

  [[nodiscard]] bool is_spoilt() const { return sequence_.is_spoilt(); }

  struct Scored {
    int key;
    std::span<const float> k, v;
    double score;
    double slope;  // of the score, against the dot product
  };

  [[nodiscard]] std::vector<Scored> scores(RowPlace query, std::span<const float> q) const {
    const int index = query.inner - sequence_.queries.first;
    const auto [visible, adds_mask] = keys_of(index);
    const Vector mask = problem_.mask.values.row(query.outer, query.inner, query.head);
    const double cap = problem_.scoring.softcap;
    const double alibi = problem_.scoring.slope(query.head);
    std::vector<Scored> all;
    for (int key = visible.begin; key < visible.end; ++key) {
      const auto& [k, v] = rows_[key - range_.begin];
      if (k.empty()) continue;
      const double raw = scale_ * dot(q, k);
      const double bent = cap > 0 ? std::tanh(raw / cap) : 0;
      const double bias =
          alibi * (key - AttentionProblem::position(sequence_, index)) + (adds_mask ? mask.get(key) : 0);
      all.push_back({key, k, v, (cap > 0 ? cap * bent : raw) + bias, scale_ * (1 - bent * bent)});
    }
    return all;
  }

 private:
  [[nodiscard]] Mask::Row keys_of(int query) const {
    const KeyRange unmasked = problem_.visible_keys(sequence_, query, query);
    const Mask::Row row = problem_.mask.row(sequence_.batch, query, unmasked.end);
    return {{std::max(row.keys.begin, unmasked.begin), row.keys.end}, row.adds_values};
  }

  [[nodiscard]] KeyRange keys_of_any_query() const {
    KeyRange hull{sequence_.keys.count, 0};
    for (int query = 0; query < sequence_.queries.count; ++query) {
      const KeyRange own = keys_of(query).keys;
      hull = {std::min(hull.begin, own.begin), std::max(hull.end, own.end)};
    }
    return {hull.begin, std::max(hull.begin, hull.end)};
  }

  const AttentionProblem& problem_;
  Sequence sequence_;
  double scale_;
  KeyRange range_;
  std::vector<std::pair<std::vector<float>, std::vector<float>>> rows_;
};

inline void attend_to_row(const AttentionProblem& problem, const DecodedHead& head, RowPlace place,
                          float value_scale) {
  std::vector<float> q = decoded_row(problem.q, place);
  for (float& value : q) value = rounded_to(problem.dtype, value);
  const std::vector<DecodedHead::Scored> keys = head.scores(place, q);
  const double sink = problem.scoring.sink(place.head);
  double largest = sink;
  for (const auto& key : keys) largest = std::max(largest, key.score);
  if (largest == -INFINITY) largest = 0;
  double total = head.is_spoilt() ? NAN : std::exp(sink - largest);
  std::vector<double> acc(problem.v.length);
  for (const auto& key : keys) {
    const double weight = std::exp(key.score - largest);
    total += weight;
    add_multiple(acc, weight, key.v);
  }
  store_row(problem.output(place), acc, total == 0 ? 0 : value_scale / total);
  if (problem.lse.present()) problem.log_sum(place) = static_cast<float>(largest + std::log(total));
}

// Calls body(sequence, KV head) in parallel.
template <class Body>
void for_each_kv_head(const AttentionProblem& problem, Body body) {
  const CheckedSequences sequences(problem);
  parallel_for(int64_t{problem.queries.count} * problem.kv_heads, [&](int64_t i) {
    body(sequences[static_cast<int>(i / problem.kv_heads)], static_cast<int>(i % problem.kv_heads));
  });
}

// Read gives the problem of one operation.
template <auto Read, bool HasVariants = false>
class CpuAttention : public Kernel {
 public:
  explicit CpuAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    Read(in);
    if (HasVariants) static_cast<void>(planning.value("variant"));  // They are all the GPU's.
  }

  void run(const Call& call) const override {
    FirstFault faults;
    Arguments in(call, slots_, &faults);
    const auto problem = Read(in);
    if (problem.is_empty()) return;
    mark_stray_outputs(problem);
    for_each_kv_head(problem, [&](const Sequence& sequence, int kv_head) {
      if (sequence.queries.count == 0) return;
      const DecodedHead head(problem, sequence, kv_head);
      const float value_scale = problem.v.head_scale(kv_head, problem.faults, "v_scale");
      parallel_for(int64_t{sequence.queries.count} * problem.group, [&](int64_t row) {
        attend_to_row(problem, head, problem.query_place(sequence, kv_head, static_cast<int>(row)),
                      value_scale);
      });
    });
    faults.fail_if_any(call);
  }

 private:
  std::vector<Slot> slots_;
};

}  // namespace qc::kernels
