// Mamba-2 as the SDK's recurrence: c is the query, b the key and x the value.
#pragma once

#include <kernels/recurrent/problem.hpp>

namespace qc::ssm {

struct Ssd : kernels::recurrent::Recurrence {
  explicit Ssd(kernels::Arguments& in) {
    dtype = in.dtype("dtype");
    sequences = in.extent("B");
    length = in.extent("L");
    heads = in.extent("H");
    key_heads = in.extent("G");
    key_length = in.extent("N");
    value_length = in.extent("P");
    q = in.rows("c");
    k = in.rows("b");
    v = in.rows("x");
    o = in.rows("y");
    decay = in.view("a");
    decay_kind = kernels::recurrent::Decay::logs;
    state_in = in.view("state_in");
    state_out = in.view("state_out");
  }
};

void add_cuda_ssd(sdk::Plugin& plugin);

}  // namespace qc::ssm
