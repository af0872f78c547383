// moe_route_topk. A task is a token.
#pragma once

#include <kernels/blockwise/job.hpp>
#include <kernels/rowwise/sigmoid.hpp>

namespace qc::moe {
using namespace kernels;

struct Route {
  enum class Scoring { softmax, sigmoid, sqrt_softplus };

  static constexpr int threads = 32;
  static constexpr int most_experts = 1024;
  struct Shared {
    float scores[most_experts];
    uint64_t keys[most_experts];  // 0 for an expert that is not eligible
    uint64_t group_keys[most_experts];
    int32_t chosen[most_experts];
  };

  int64_t tokens;
  int32_t experts, k, shared_experts, groups, top_groups;
  Scoring scoring = Scoring::softmax;
  bool renormalises, ranks_by_two;
  float scale;
  View logits, bias, shared_logit, ids, weights;

  explicit Route(Arguments& in)
      : tokens(in.integer("T")),
        experts(in.extent("E")),
        k(in.extent("k")),
        shared_experts(in.extent("shared")),
        groups(in.extent("groups")),
        top_groups(in.extent("top_groups")),
        renormalises(in.flag("renormalize")),
        ranks_by_two(in.word("group_score") == "top2"),
        scale(in.real("scale")),
        logits(in.view("logits")),
        bias(in.view("bias")),
        shared_logit(in.view("shared_logit")),
        ids(in.view("ids")),
        weights(in.view("weights")) {
    const std::string_view name = in.word("scoring");
    if (name != "softmax") scoring = name == "sigmoid" ? Scoring::sigmoid : Scoring::sqrt_softplus;
  }

  [[nodiscard]] int64_t count() const { return tokens; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token, Shared& shared) const {
    score(cg, token, shared);
    if (top_groups < groups) drop_groups(cg, shared);
    constexpr int at_once = 4;  // so that the loads overlap
    uint64_t last = ~uint64_t{0};
    float total = 0;
    for (int place = 0; place < k; ++place) {
      uint64_t best = 0;
      for (int first = cg.rank; first < experts; first += at_once * ThreadGroup::size) {
        QC_UNROLL
        for (int i = 0; i < at_once; ++i) {
          const uint64_t key = shared.keys[smaller(first + i * ThreadGroup::size, experts - 1)];
          best = larger(best, key < last ? key : 0);
        }
      }
      last = largest_over(cg, best);
      total += shared.scores[index_of_key(last)];
      if (cg.leads()) shared.chosen[place] = index_of_key(last);
    }
    cg.sync();
    cg.for_each(k, [&](int place) {
      const float own = shared.scores[shared.chosen[place]];
      ids.at<int32_t>(token, place) = shared.chosen[place];
      weights.at<float>(token, place) = (renormalises && total > 0 ? own / total : own) * scale;
    });
    cg.for_each(shared_experts, [&](int i) {
      ids.at<int32_t>(token, k + i) = experts + i;
      weights.at<float>(token, k + i) =
          shared_logit.present() ? 1 / (1 + expf(-shared_logit.row(token).get(0))) : 1;
    });
  }

 private:
  // NaN counts as -inf, and +inf as the largest float.
  template <class ThreadGroup>
  QC_HD void score(const ThreadGroup& cg, int64_t token, Shared& shared) const {
    float largest = -0x1.FFFFFEp127F;
    cg.read(logits.row(token), cg.rank, ThreadGroup::size, experts, [&](float logit, int e) {
      shared.scores[e] = fminf(fmaxf(logit, -INFINITY), 0x1.FFFFFEp127F);
      largest = fmaxf(largest, shared.scores[e]);
    });
    typename ThreadGroup::Sum total = 0;
    if (scoring == Scoring::softmax) {
      largest = largest_over(cg, largest);
      cg.for_each(experts, [&](int e) { total += shared.scores[e] = expf(shared.scores[e] - largest); });
      total = sum_in_group(cg, total);
    }
    cg.for_each(experts, [&](int e) {
      float& own = shared.scores[e];
      if (scoring == Scoring::softmax) own = total > 0 ? own / static_cast<float>(total) : 0;
      if (scoring == Scoring::sigmoid) own = 1 / (1 + expf(-own));
      if (scoring == Scoring::sqrt_softplus) own = sqrtf(softplus(own));
      shared.keys[e] = key_of(bias.present() ? own + bias.at<float>(e) : own, e);
    });
    cg.sync();
  }

  template <class ThreadGroup>
  QC_HD void drop_groups(const ThreadGroup& cg, Shared& shared) const {
    const int size = experts / groups;
    cg.for_each(groups, [&](int group) {
      float first = -INFINITY, second = -INFINITY;
      for (int e = group * size; e < (group + 1) * size; ++e) {
        const float own = value_of_key(shared.keys[e]);
        second = fmaxf(second, fminf(first, own));
        first = fmaxf(first, own);
      }
      shared.group_keys[group] = key_of(ranks_by_two && size > 1 ? first + second : first, group);
    });
    cg.sync();
    cg.for_each(experts, [&](int e) {
      const uint64_t own = shared.group_keys[e / size];
      int better = 0;
      for (int other = 0; other < groups; ++other) better += shared.group_keys[other] > own ? 1 : 0;
      if (better >= top_groups) shared.keys[e] = 0;
    });
    cg.sync();
  }
};

}  // namespace qc::moe
