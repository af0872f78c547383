// quantized_lm_head_sample. The head leaves each row's best scores and their tokens, and a last job draws
// one.
#pragma once

#include <kernels/common/sub_plan.hpp>

#include "filters.hpp"

namespace qc::sampling {

struct Candidates {
  static constexpr int threads = 1024;
  static constexpr int slice = 1024;  // of a dense head's rows

  int32_t rows, vocabulary;
  bool is_dense;
  bool filters = false, draws = false;
  int32_t best = 1;  // of each slice
  PerRow<float> temperature;
  Noise noise;
  Faults faults;
  float* scores = nullptr;
  int32_t* tokens = nullptr;

  explicit Candidates(Arguments& in)
      : rows(in.extent("T")),
        vocabulary(in.extent("V")),
        is_dense(in.word("format") == "dense"),
        temperature(in, "temperature"),
        noise(in),
        faults(in.faults()) {
    const std::string_view mode = in.word("mode");
    const int32_t top_k = in.extent("top_k");
    filters = mode.starts_with("top_");
    draws = mode == "categorical";
    if (filters) best = smaller(top_k, vocabulary);
    scores = in.workspace<float>(int64_t{rows} * per_row());
    tokens = in.workspace<int32_t>(int64_t{rows} * per_row());
  }

  [[nodiscard]] QC_HD int slices() const { return is_dense ? ceil_div(vocabulary, slice) : 1; }
  [[nodiscard]] QC_HD int per_row() const { return slices() * best; }
};

// What qgemm_select does for packed weights. A task is one row in one slice.
struct ScoreDenseHead : Candidates {
  struct Shared : SelectionMemory {
    float scores[slice];
  };

  int32_t depth;
  View h, w, bias;

  explicit ScoreDenseHead(Arguments& in)
      : Candidates(in), depth(in.extent("K")), h(in.view("h")), w(in.view("w")), bias(in.view("bias")) {}

  [[nodiscard]] int64_t count() const { return int64_t{rows} * slices(); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& memory) const {
    const TokenPart at(task, rows);
    const int row = at.part;
    const auto first = static_cast<int>(at.token) * slice;
    const int length = smaller(vocabulary - first, +slice);
    const bool is_warm = (filters || draws) && temperature[row] > 0;
    cg.for_each_warp(length, [&](const auto& warp, int i) {
      typename ThreadGroup::Sum sum = 0;
      warp.read(w.row(first + i), warp.rank, warp.size, depth,
                [&](float weight, int k) { sum += weight * h.row(row).get(k); });
      float score =
          static_cast<float>(sum_in_group(warp, sum)) + (bias.present() ? bias.row().get(first + i) : 0);
      if (is_warm) score *= 1 / temperature[row];
      if (warp.leads()) memory.scores[i] = is_warm && draws ? score + noise.of_row(row)(first + i) : score;
    });
    cg.sync();
    const Vector own{reinterpret_cast<char*>(memory.scores), QC_F32};
    const int listed =
        shortlist(whole_row(cg, memory, own, length, [](float score, int) { return score; }), best).length;
    const int64_t to = int64_t{row} * per_row() + at.token * best;
    cg.for_each(best, [&](int i) {
      scores[to + i] = i < listed ? value_of_key(memory.sorted[i]) : -INFINITY;
      tokens[to + i] = i < listed ? first + index_of_key(memory.sorted[i]) : -1;
    });
  }
};

// A task is a row.
struct DrawCandidate : Candidates {
  using Shared = SelectionMemory;

  PerRow<float> top_p;
  bool uses_top_p;
  View token;

  explicit DrawCandidate(Arguments& in)
      : Candidates(in), top_p(in, "top_p"), uses_top_p(in.word("mode") == "top_p"), token(in.view("token")) {}

  [[nodiscard]] int64_t count() const { return rows; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t row, Shared& memory) const {
    const int32_t* own_tokens = tokens + row * per_row();
    const auto all =
        whole_row(cg, memory, Vector{reinterpret_cast<char*>(scores + row * per_row()), QC_F32}, per_row(),
                  [&](float score, int i) { return own_tokens[i] < 0 ? -INFINITY : score; });
    const Filters filter{uses_top_p ? top_p[row] : 1};
    int chosen = -1;
    const bool is_valid = (!(filters || draws) || temperature.check(faults, row, 0)) &&
                          (!uses_top_p || top_p.check(faults, row, 0, 1));
    if (is_valid && (!filters || temperature[row] == 0)) {
      chosen = index_of_key(best_key(all));
    } else if (is_valid) {
      chosen = filter.draw(shortlist(all, best), {},
                           [&, gumbel = noise.of_row(row)](int i) { return gumbel(own_tokens[i]); });
    }
    if (cg.leads()) token.at<int32_t>(row) = chosen < 0 ? -1 : own_tokens[chosen];
  }
};

template <class Device>
class LmHead : public Kernel {
 public:
  explicit LmHead(const Planning& planning)
      : score_dense_(planning),
        draw_(planning),
        device_(planning.raw().device),
        h_(planning.slot("h")),
        wq_(planning.slot("wq")),
        bias_(planning.slot("bias")),
        temperature_(planning.slot("temperature")),
        seed_(planning.slot("seed")),
        offset_(planning.slot("offset")),
        token_(planning.slot("token")) {
    Arguments in(planning, slots_);
    const Candidates planned(in);
    workspace_bytes = own_bytes_ = in.workspace_bytes();
    variant = planned.is_dense ? "dense" : "qgemm_select";
    if (planned.is_dense) return;
    select_ = SubPlan(planning, "qgemm_select",
                      {planning.value("format"),
                       planning.value("dtype"),
                       {"M", planned.rows},
                       {"N", planned.vocabulary},
                       planning.value("K"),
                       {"top_k", planned.best},
                       {"gumbel", planned.draws}});
    workspace_bytes += select_.workspace_bytes();
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const Candidates found(in);
    if (found.is_dense) {
      score_dense_.run(call);
      return draw_.run(call);
    }
    const void* indices = found.filters ? found.tokens : call.tensor(token_)->data;
    const Tensor index(indices, QC_I32, {found.rows, found.best}, device_);
    const Tensor score(found.scores, QC_F32, {found.rows, found.best}, device_);
    const auto select = [&] {
      select_.run(call, own_bytes_,
                  {renamed(call[h_], "x"),
                   renamed(call[wq_], "w"),
                   call[bias_],
                   call[seed_],
                   call[offset_],
                   found.filters || found.draws ? Arg(call[temperature_]) : Arg("temperature", 0.0),
                   {"index", index},
                   {"score", score}});
    };
    run_all(select, [&] {
      if (found.filters) draw_.run(call);
    });
  }

 private:
  JobKernel<Device, ScoreDenseHead> score_dense_;
  JobKernel<Device, DrawCandidate> draw_;
  qc::Device device_;
  Slot h_, wq_, bias_, temperature_, seed_, offset_, token_;
  std::vector<Slot> slots_;
  SubPlan select_;
  uint64_t own_bytes_ = 0;
};

}  // namespace qc::sampling
