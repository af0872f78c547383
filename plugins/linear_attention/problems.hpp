// Linear attention, Based and gated DeltaNet as the SDK's recurrence.
#pragma once

#include <kernels/recurrent/problem.hpp>
#include <kernels/rowwise/job.hpp>

namespace qc::linear {
using namespace kernels;
using namespace kernels::recurrent;

// From [B, H, L, D].
inline View read_heads(Arguments& in, const char* name) { return swapped(in.rows(name), 1, 2); }

struct EvenBatch : Recurrence {
  EvenBatch(Arguments& in, int32_t keys, int32_t values) {
    dtype = in.dtype("dtype");
    sequences = in.extent("B");
    length = in.extent("L");
    heads = key_heads = in.extent("H");
    key_length = keys;
    value_length = values;
    q = read_heads(in, "q");
    k = read_heads(in, "k");
    v = read_heads(in, "v");
    o = read_heads(in, "o");
  }
};

struct Decayed : EvenBatch {
  explicit Decayed(Arguments& in) : EvenBatch(in, 0, 0) {
    key_length = in.extent("Dk");
    value_length = in.extent("Dv");
    decay = in.view("slope").with_axis(0).with_axis(0);
    decay_kind = decay.present() ? Decay::slopes : Decay::none;
    is_causal = in.flag("causal");
    segment = is_causal ? 1 : length;
  }
};

struct Based : EvenBatch {
  explicit Based(Arguments& in) : EvenBatch(in, taylor_length, in.extent("Dv")) {
    has_taylor_features = true;
    state_out = swapped(in.view("state"), 2, 3);
  }
};

struct GatedDelta : Recurrence {
  explicit GatedDelta(Arguments& in) {
    dtype = in.dtype("dtype");
    ragged = RaggedBatch::read(in);
    sequences = ragged.count;
    length = ragged.tokens;
    heads = in.extent("Hv");
    key_heads = in.extent("Hk");
    key_length = in.extent("Dk");
    value_length = in.extent("Dv");
    q = in.rows("q").with_axis(0);
    k = in.rows("k").with_axis(0);
    v = in.rows("v").with_axis(0);
    o = in.rows("o").with_axis(0);
    decay = in.view("g").with_axis(0);
    decay_kind = Decay::factors;
    beta = in.view("beta").with_axis(0);
    state_in = state_out = in.view("state");
    scale = in.real("scale");
    faults = in.faults();
  }
};

void add_cuda_operations(Plugin& plugin);

}  // namespace qc::linear
