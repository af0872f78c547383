// A layer's RoPE, its writes to the cache and its attention for one token a sequence, as one call.
#pragma once

#include "call.hpp"

namespace qc::ggml {

// Joins each call of rope_kv_insert with a call of decode_attention that comes next, where it can.
void join_rope_and_attention(const Graph& graph, std::vector<Call>& calls);

}  // namespace qc::ggml
