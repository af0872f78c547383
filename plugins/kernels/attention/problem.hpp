// One call of any attention operation, as plain values.
//
// The query heads that share a KV head are packed: row r of a sequence is query r / group, in head r % group
// of the group. So a tile of rows reads each key once, however few queries there are.
#pragma once

#include <kernels/attention/mask.hpp>

namespace qc::kernels {

struct Sequence {
  int32_t batch;
  TokenRun queries;
  TokenRun keys;
  int32_t cached;  // tokens in its pages; the keys, unless they are listed

  // Then whatever it has of queries and keys gets NaN.
  [[nodiscard]] QC_HD bool is_spoilt() const { return queries.is_spoilt() || keys.is_spoilt(); }
};

struct Scoring {
  float scale = 1;
  float softcap = 0;
  bool causal = false;
  int32_t window = 0;
  View alibi;
  View sinks;

  void read(Arguments& in, int32_t head_length) {
    scale = in.real("scale", 1 / sqrtf(static_cast<float>(head_length)));
    softcap = in.real("softcap");
    window = static_cast<int32_t>(smaller(in.integer("window"), 2 * largest_extent));
    alibi = in.view("alibi");
  }

  [[nodiscard]] QC_HD bool only_scales() const { return softcap == 0 && !alibi.present() && scale > 0; }
  [[nodiscard]] QC_HD float slope(int head) const { return alibi.present() ? alibi.at<float>(head) : 0; }
  [[nodiscard]] QC_HD float sink(int head) const {
    return sinks.present() ? sinks.at<float>(head) : -INFINITY;
  }
};

struct AttentionProblem {
  qc_dtype dtype;
  int32_t kv_heads = 1;
  int32_t group = 1;
  Divisor by_group;
  Batch queries, keys;
  StoredRows q, k, v;
  View o;    // [batch, token, head, values]
  View lse;  // [batch, token, head]
  Scoring scoring;
  Faults faults;

  // Only for a paged cache.
  PageTable table;
  View seq_lens;
  View listed_keys;  // [batch, keys.tokens] positions in the sequence

  Mask mask;  // Never with a ragged batch or seq_lens.

  explicit AttentionProblem(Arguments& in) : dtype(in.dtype("dtype")), faults(in.faults()) {}

  void set_heads(int32_t query_heads, int32_t shared_heads) {
    kv_heads = shared_heads;
    group = query_heads / shared_heads;
    by_group = Divisor(larger(group, 1));
    Arguments::checked_extent("the queries times the heads in a group", int64_t{queries.tokens} * group);
  }

  // q may be f32, and is then rounded to the dtype. o may have any dtype. Their views show which.
  static void allow_other_dtypes(Arguments& in) {
    in.dtype("q_dtype");
    in.dtype("o_dtype");
  }

  [[nodiscard]] QC_HD bool is_ragged() const { return queries.offsets.present(); }
  [[nodiscard]] bool is_empty() const { return queries.count == 0 || queries.tokens == 0 || group == 0; }

  [[nodiscard]] QC_HD Sequence paged_sequence(int batch, TokenRun asking, const Faults& reported) const {
    const int32_t length = fresh_element<int32_t>(seq_lens, batch, 0);
    const bool is_valid = reported.check_index(length, table.most_tokens + 1, "seq_lens", batch);
    const int32_t cached = is_valid ? length : 0;
    const TokenRun attended{0, listed_keys.present() ? keys.tokens : cached};
    return {batch, asking, {is_valid ? 0 : TokenRun::spoilt().first, attended.count}, cached};
  }

  // A sequence of one query. Without seq_lens it has only the keys of its mask's range.
  template <bool MayBeMasked>
  [[nodiscard]] QC_HD Sequence decoding_sequence(int batch, const Faults& reported) const {
    if (!MayBeMasked || seq_lens.present()) return paged_sequence(batch, {0, 1}, reported);
    const KeyRange seen = mask.row(batch, 0, keys.tokens, true).keys;
    return {batch, {0, 1}, {seen.begin, seen.end - seen.begin}, seen.end};
  }

  // Queries align with the last keys.
  [[nodiscard]] QC_HD static int position(const Sequence& sequence, int query) {
    return query + sequence.keys.count - sequence.queries.count;
  }

  // The keys that some query from `first` to `last` sees.
  [[nodiscard]] QC_HD KeyRange visible_keys(const Sequence& sequence, int first, int last) const {
    const int begin = scoring.window > 0 ? larger(position(sequence, first) - scoring.window + 1, 0) : 0;
    return {begin, larger(begin, scoring.causal ? position(sequence, last) + 1 : sequence.keys.count)};
  }

  [[nodiscard]] QC_HD RowPlace query_place(const Sequence& sequence, int kv_head, int row) const {
    const int query = by_group.quotient(row);
    return {sequence.batch, sequence.queries.first + query, (kv_head - query) * group + row};
  }

  // Keys from `end` on are hidden.
  [[nodiscard]] QC_HD PageEntry look_up(const Sequence& sequence, int key, int end) const {
    if (!table.ids.present()) return {key < end ? sequence.batch : -1, sequence.keys.first + key};
    int token = key < end ? sequence.keys.first + key : -1;
    if (listed_keys.present() && key < end) token = fresh_element<int32_t>(listed_keys, sequence.batch, key);
    return table.look_up(sequence.batch, token, token >= 0 && token < sequence.cached);
  }

  // Kernels have a short form for this case, in which every row is whole chunks of the dtype.
  [[nodiscard]] bool is_plain(int key_width, int value_width) const {
    return scoring.only_scales() && q.length == key_width && v.length == value_width && has_aligned_rows() &&
           k.format == KvFormat::plain;
  }

  [[nodiscard]] bool has_aligned_rows() const {
    return q.aligned && k.aligned && v.aligned && StoredRows(o, v.length).aligned;
  }

  // Only some forms of a kernel take a mask, or q or o in another dtype.
  [[nodiscard]] bool is_masked_or_mixed() const {
    return mask.present() || q.data.dtype != dtype || o.dtype != dtype;
  }

  [[nodiscard]] QC_HD Vector output(RowPlace place) const {
    return o.row(place.outer, place.inner, place.head);
  }
  [[nodiscard]] QC_HD float& log_sum(RowPlace place) const {
    return lse.at<float>(place.outer, place.inner, place.head);
  }
};

// A problem's sequences. On a GPU a whole warp makes this.
struct CheckedSequences {
  const AttentionProblem& problem;
  CheckedBatch queries, keys;

  QC_HD explicit CheckedSequences(const AttentionProblem& given)
      : problem(given),
        queries(given.queries, given.faults, "cu_q"),
        keys(given.keys, given.faults, "cu_k") {}

  [[nodiscard]] QC_HD Sequence operator[](int batch) const {
    if (problem.seq_lens.present()) return problem.paged_sequence(batch, queries.run(batch), problem.faults);
    return {batch, queries.run(batch), keys.run(batch), problem.keys.tokens};
  }
};

// Of a tensor that is [B, L, H, D], or [T, H, D] in a ragged batch.
inline View by_sequence(const View& tensor, const Batch& batch) {
  return batch.offsets.present() ? tensor.with_axis(0) : tensor;
}

// The arguments of an operation whose keys are not paged, apart from k and v. Returns the head's length.
inline int32_t read_unpaged(Arguments& in, AttentionProblem& problem) {
  const auto read_batch = [&](const char* each, const char* all, const char* offsets) {
    Batch batch{in.extent("B"), in.extent(each), in.view(offsets)};
    const int32_t total = in.extent(all);
    if (batch.offsets.present()) batch.tokens = total;
    return batch;
  };
  problem.queries = read_batch("Lq", "Tq", "cu_q");
  problem.keys = read_batch("Lk", "Tk", "cu_k");
  problem.table.pages.count = problem.keys.count;  // Each sequence stands in for a page.
  const int32_t query_heads = in.extent("Hq");
  problem.set_heads(query_heads, in.extent("Hkv"));
  const int32_t length = in.extent("D");
  problem.q = {by_sequence(in.view("q"), problem.queries), length};
  problem.o = by_sequence(in.view("o"), problem.queries);
  problem.lse = by_sequence(in.view("lse"), problem.queries);
  if (!problem.is_ragged()) std::swap(problem.lse.strides[1], problem.lse.strides[2]);
  problem.scoring.read(in, length);
  problem.scoring.causal = in.flag("causal");
  return length;
}

}  // namespace qc::kernels
