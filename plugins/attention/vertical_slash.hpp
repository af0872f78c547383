// vertical_slash_index, MInference's sparse pattern. A task is one block of queries of one head.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::attention {
using namespace kernels;

struct VerticalSlashIndex {
  int64_t batches;
  int32_t heads, query_blocks, verticals, slashes, block;
  bool causal;
  View q_lens, kv_lens, vertical, slash, block_count, column_count, block_offset, column_index;
  Faults faults;

  explicit VerticalSlashIndex(Arguments& in)
      : batches(in.integer("B")),
        heads(in.extent("H")),
        query_blocks(in.extent("R")),
        verticals(in.extent("nv")),
        slashes(in.extent("ns")),
        block(in.extent("block")),
        causal(in.flag("causal")),
        q_lens(in.view("q_lens")),
        kv_lens(in.view("kv_lens")),
        vertical(in.view("vertical")),
        slash(in.view("slash")),
        block_count(in.view("block_count")),
        column_count(in.view("column_count")),
        block_offset(in.view("block_offset")),
        column_index(in.view("column_index")),
        faults(in.faults()) {}

  [[nodiscard]] Tasks tasks() const { return {batches * heads * query_blocks, 1}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& /*cg*/, int64_t task) const {
    const TokenPart of_head(task, query_blocks);
    const TokenPart of_batch(of_head.token, heads);
    const Query query{of_batch.token, of_batch.part, of_head.part};
    auto* starts = &block_offset.at<int32_t>(query.batch, query.head, query.block);
    auto* columns = &column_index.at<int32_t>(query.batch, query.head, query.block);
    int blocks = 0;
    int lone = 0;
    const int64_t queries = q_lens.at<int32_t>(query.batch);
    const int64_t keys = kv_lens.at<int32_t>(query.batch);
    if (!faults.check_index(queries, int64_t{query_blocks} * block + 1, "q_lens", query.batch) ||
        !faults.check_index(keys, INT32_MAX, "kv_lens", query.batch)) {
      blocks = -1;
    } else if (int64_t{query.block} * block < queries) {
      const int64_t edge = (query.block + int64_t{1}) * block + (causal ? keys - queries : keys);
      const int64_t limit = causal ? smaller(edge, keys) : keys;
      blocks = cover_slashes(query, edge, limit, starts);
      lone = list_columns(query, limit, starts, blocks, columns);
    }
    const bool is_spoilt = blocks < 0 || lone < 0;
    block_count.at<int32_t>(query.batch, query.head, query.block) = is_spoilt ? -1 : blocks;
    column_count.at<int32_t>(query.batch, query.head, query.block) = is_spoilt ? -1 : lone;
    for (int i = is_spoilt ? 0 : blocks; i < slashes; ++i) starts[i] = is_spoilt ? -1 : 0;
    for (int i = is_spoilt ? 0 : lone; i < verticals; ++i) columns[i] = is_spoilt ? -1 : 0;
  }

 private:
  struct Query {
    int64_t batch;
    int head;
    int block;
  };

  // These two give their counts, or -1 for a list that is out of order.
  QC_HD int cover_slashes(const Query& query, int64_t edge, int64_t limit, int32_t* starts) const {
    int count = 0;
    int64_t end = -1;  // of the last key block
    int64_t previous = INT64_MAX;
    for (int i = 0; i < slashes; ++i) {
      const int64_t distance = slash.at<int32_t>(query.batch, query.head, i);
      if (distance < 0) continue;
      if (!faults.check(distance < previous, QC_FAULT_VALUE, "slash", query.batch, distance)) return -1;
      previous = distance;
      const int64_t reach = larger<int64_t>(edge - distance, block);
      if (distance >= edge || reach <= end) continue;
      end = end < 0 || reach > end + block ? reach : end + block;
      if (end - block < limit) starts[count++] = static_cast<int32_t>(end - block);
    }
    return count;
  }

  QC_HD int list_columns(const Query& query, int64_t limit, const int32_t* starts, int blocks,
                         int32_t* columns) const {
    int count = 0;
    int next_block = 0;
    int32_t previous = -1;
    for (int i = 0; i < verticals; ++i) {
      const int32_t column = vertical.at<int32_t>(query.batch, query.head, i);
      if (column < 0) continue;
      if (!faults.check(column > previous, QC_FAULT_VALUE, "vertical", query.batch, column)) return -1;
      previous = column;
      while (next_block < blocks && column - starts[next_block] >= block) ++next_block;
      if (column < limit && (next_block >= blocks || column < starts[next_block])) columns[count++] = column;
    }
    return count;
  }
};

}  // namespace qc::attention
