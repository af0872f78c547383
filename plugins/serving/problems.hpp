// The arguments of the operations that attend to a cache.
#pragma once

#include <kernels/attention/problem.hpp>

namespace qc::serving {
using namespace kernels;

inline constexpr int mla_latent = 512;
inline constexpr int mla_rotary = 64;

// Without offsets each sequence has one query.
inline void read_paged_queries(Arguments& in, AttentionProblem& problem, int32_t length) {
  const int missing_axis = problem.is_ragged() ? 0 : 1;
  problem.q = {in.view("q").with_axis(missing_axis), length};
  problem.o = in.view("o").with_axis(missing_axis);
  problem.lse = in.view("lse").with_axis(missing_axis);
  problem.table = PageTable(in);
  problem.seq_lens = in.view("seq_lens");
  problem.keys = {problem.queries.count, problem.table.most_tokens, {}};
  problem.scoring.sinks = in.view("sinks");
}

inline void read_paged_scoring(Arguments& in, AttentionProblem& problem, int32_t length) {
  read_paged_queries(in, problem, length);
  problem.table.mask = in.view("page_mask");
  problem.scoring.read(in, length);
  problem.scoring.causal = true;
}

inline AttentionProblem read_paged(Arguments& in) {
  AttentionProblem problem(in);
  problem.queries = {in.extent("B"), in.extent("T"), in.view("cu_q")};
  if (!problem.is_ragged()) problem.queries.tokens = 1;
  const int32_t query_heads = in.extent("Hq");
  problem.set_heads(query_heads, in.extent("Hkv"));
  const int32_t length = in.extent("D");
  const KvFormat format = read_kv_format(in);
  problem.k = StoredRows::read(in, "k_cache", "k_scale", length, format);
  problem.v = StoredRows::read(in, "v_cache", "v_scale", length, format);
  read_paged_scoring(in, problem, length);
  return problem;
}

// All but the cache. A table makes a page of each row. Without one, each sequence stands in for a page.
inline AttentionProblem read_masked_queries(Arguments& in, const char* listed_rows) {
  AttentionProblem problem(in);
  problem.queries = {in.extent("B"), 1, {}};
  problem.keys = {problem.queries.count, in.extent("Lk"), {}};
  const int32_t query_heads = in.extent("Hq");
  problem.set_heads(query_heads, in.extent("Hkv"));
  const int32_t length = in.extent("D"), rows = in.extent(listed_rows);
  PageTable& table = problem.table;
  table.ids = in.view("block_table");
  table.pages.count = table.ids.present() ? rows : problem.keys.count;
  table.by_rows = Divisor(1);
  problem.q = {in.view("q").with_axis(1), length};
  problem.o = in.view("o").with_axis(1);
  problem.lse = in.view("lse").with_axis(1);
  problem.scoring.scale = in.real("scale", 1 / sqrtf(static_cast<float>(length)));
  problem.scoring.softcap = in.real("softcap");
  problem.scoring.sinks = in.view("sinks");
  problem.mask = {in.view("mask").with_axis(1).with_axis(1), in.view("mask_ranges").with_axis(1)};
  return problem;
}

inline AttentionProblem read_masked_decode(Arguments& in) {
  AttentionProblem problem = read_masked_queries(in, "R");
  AttentionProblem::allow_other_dtypes(in);
  const auto cache = [&](const char* name) -> StoredRows {
    const View given = in.view(name);
    return {problem.table.ids.present() ? given.with_axis(1) : given, problem.q.length};
  };
  problem.k = cache("k");
  problem.v = cache("v");
  return problem;
}

inline AttentionProblem read_quantized(Arguments& in) {
  AttentionProblem problem(in);
  const int32_t length = read_unpaged(in, problem);
  const KvFormat format = read_kv_format(in);
  problem.k = {by_sequence(in.view("k"), problem.keys), length, format};
  problem.v = {by_sequence(in.view("v"), problem.keys), length, format};
  problem.scoring.sinks = in.view("sinks");
  return problem;
}

// One row for each token, which all heads share.
inline StoredRows read_latent_cache(Arguments& in) {
  const KvFormat format = read_kv_format(in);
  const View rows = in.rows("cache").with_axis(2);
  const View scale = in.view("cache_scale");
  const View exponents = in.view("cache_exponents");
  if (format == KvFormat::fp8_ue8m0) return {rows, ue8m0_codes + mla_rotary, format, exponents};
  return {rows, mla_latent + mla_rotary, format, scale};
}

inline AttentionProblem read_mla(Arguments& in) {
  AttentionProblem problem(in);
  problem.queries = {in.extent("B"), 1, {}};
  problem.set_heads(in.extent("H"), 1);
  problem.k = problem.v = read_latent_cache(in);
  problem.v.length = mla_latent;
  read_paged_queries(in, problem, problem.k.length);
  problem.scoring.scale = in.real("scale");
  problem.listed_keys = in.view("indices");
  const int32_t listed = in.extent("topk");
  if (problem.listed_keys.present()) problem.keys.tokens = listed;
  return problem;
}

void add_cuda_attention(Plugin& plugin);
void add_cuda_rope_attention(Plugin& plugin);
void add_cuda_turbo_attention(Plugin& plugin);
void add_cuda_latent_attention(Plugin& plugin);

}  // namespace qc::serving
