// Finds the nodes that the library can run, in as few calls as it can.
#pragma once

#include <functional>

#include "call.hpp"

namespace qc::ggml {

// `is_ours` is asked about each product, router and attention. To run, a call's nodes are adjacent. To
// arrange, products of one input may lie apart, and are to be moved up to the first of them.
std::vector<Call> find_calls(const Graph& graph, const IsOurs& is_ours);

}  // namespace qc::ggml
