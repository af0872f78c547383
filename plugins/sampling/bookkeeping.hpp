// The integer work around speculative decoding. A task is a request, unless a job has only one.
#pragma once

#include <kernels/attention/sequences.hpp>
#include <kernels/blockwise/job.hpp>

namespace qc::sampling {
using namespace kernels;

struct Requests {
  static constexpr int threads = 128;
  using Shared = NothingShared;

  int32_t batch;
  Faults faults;

  explicit Requests(Arguments& in) : batch(in.extent("B")), faults(in.faults()) {}

  [[nodiscard]] int64_t count() const { return batch; }
};

struct AllRequests : Requests {
  using Requests::Requests;

  [[nodiscard]] static int64_t count() { return 1; }
};

struct BuildTree : Requests {
  int32_t nodes;
  View parent, first_child, next_sibling, depth;

  explicit BuildTree(Arguments& in)
      : Requests(in),
        nodes(in.extent("N")),
        parent(in.view("parent")),
        first_child(in.view("first_child")),
        next_sibling(in.view("next_sibling")),
        depth(in.view("depth")) {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t request, Shared& /*shared*/) const {
    const auto parent_of = [&](int node) { return parent.at<int32_t>(request, node); };
    uint32_t is_spoilt = 0;
    cg.for_each(nodes, [&](int node) {
      is_spoilt |=
          faults.check(parent_of(node) < node, QC_FAULT_INDEX, "parent", request, parent_of(node)) ? 0 : 1;
    });
    if (largest_over(cg, is_spoilt) != 0) {
      return cg.for_each(nodes, [&](int node) {
        first_child.at<int32_t>(request, node) = next_sibling.at<int32_t>(request, node) =
            invalid_index<int32_t>;
        depth.at<int32_t>(request, node) = -1;
      });
    }
    const auto next_child = [&](int of, int after) {
      for (int node = after + 1; of >= 0 && node < nodes; ++node) {
        if (parent_of(node) == of) return node;
      }
      return -1;
    };
    cg.for_each(nodes, [&](int node) {
      first_child.at<int32_t>(request, node) = next_child(node, node);
      next_sibling.at<int32_t>(request, node) = next_child(parent_of(node), node);
      int steps = 0;
      for (int above = parent_of(node); above >= 0; above = parent_of(above)) ++steps;
      depth.at<int32_t>(request, node) = steps;
    });
  }
};

struct Compact : AllRequests {
  int32_t width;
  View out, accepted, seq_lens, tokens, positions, cu_out, new_seq_lens;

  explicit Compact(Arguments& in)
      : AllRequests(in),
        width(in.extent("S") + 1),
        out(in.view("out")),
        accepted(in.view("accepted")),
        seq_lens(in.view("seq_lens")),
        tokens(in.view("tokens")),
        positions(in.view("positions")),
        cu_out(in.view("cu_out")),
        new_seq_lens(in.view("new_seq_lens")) {
    Arguments::checked_extent("B * (S + 1)", int64_t{batch} * width);
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t /*task*/, Shared& /*shared*/) const {
    const auto kept = [&](int b) {
      return faults.check_index(accepted.at<int32_t>(b), width, "accepted", b) ? accepted.at<int32_t>(b) + 1
                                                                               : 0;
    };
    const Run run = cg.own_run(batch);
    int own = 0, total = 0;
    for (int b = run.first; b < run.end; ++b) own += kept(b);
    int at = cg.sum_before(own, total);
    for (int b = run.first; b < run.end; ++b) {
      cu_out.at<int32_t>(b) = at;
      const int length = seq_lens.at<int32_t>(b);
      const int taken = kept(b);
      for (int i = 0; i < taken; ++i, ++at) {
        tokens.at<int32_t>(at) = out.at<int32_t>(b, i);
        positions.at<int32_t>(at) = length + i;
      }
      new_seq_lens.at<int32_t>(b) = taken > 0 ? length + taken : -1;
    }
    if (cg.leads()) cu_out.at<int32_t>(batch) = total;
    cg.for_each(batch * width - total,
                [&](int i) { tokens.at<int32_t>(total + i) = positions.at<int32_t>(total + i) = -1; });
  }
};

}  // namespace qc::sampling
