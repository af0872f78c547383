// Verifying drafts, in a line or in a tree. A task is a request.
#pragma once

#include <kernels/attention/sequences.hpp>
#include <quixicore/sdk/random.hpp>

#include "selection.hpp"

namespace qc::sampling {

struct Verifier {
  static constexpr int threads = 1024;
  static constexpr int none = -1;
  static constexpr int spoilt = -2;  // as a token or a node: all the request's outputs become -1
  using Shared = SelectionMemory;

  int32_t batch, vocabulary;
  View draft, target_probs, accepted;
  PerRow<uint32_t> seed;
  Faults faults;

  explicit Verifier(Arguments& in)
      : batch(in.extent("B")),
        vocabulary(in.extent("V")),
        draft(in.view("draft")),
        target_probs(in.view("target_probs")),
        accepted(in.view("accepted")),
        seed(in, "seed"),
        faults(in.faults()) {}

  [[nodiscard]] int64_t count() const { return batch; }

  // The token with the best score(mass(p, token), token) among those that have mass. If none has, the same
  // for p itself. If that fails too, the row is at fault and gives `spoilt`.
  template <class ThreadGroup, class Mass, class Score>
  QC_HD int draw(const ThreadGroup& cg, Shared& memory, Vector probs, int64_t row, Mass mass,
                 Score score) const {
    QC_ROLLED
    for (int attempt = 0; attempt < 2; ++attempt) {
      const uint64_t best = best_key(whole_row(cg, memory, probs, vocabulary, [&](float p, int token) {
        const float own = attempt == 0 ? mass(p, token) : p;
        return own > 0 ? score(own, token) : -INFINITY;
      }));
      if (best != 0) return index_of_key(best);
    }
    faults.check(false, QC_FAULT_VALUE, "target_probs", row, probs.get(0));
    return spoilt;
  }
};

struct VerifyLine : Verifier {
  Batch drafts;
  int32_t longest;
  View draft_probs, bonus, uniform, greedy, inv_exp, out;

  explicit VerifyLine(Arguments& in)
      : Verifier(in),
        drafts{batch, in.extent("T"), in.view("cu_draft")},
        longest(in.extent("S")),
        draft_probs(in.view("draft_probs")),
        bonus(in.view("bonus")),
        uniform(in.view("uniform")),
        greedy(in.view("greedy")),
        inv_exp(in.view("inv_exp")),
        out(in.view("out")) {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t request, Shared& memory) const {
    const TokenRun run = CheckedBatch(drafts, faults, "cu_draft").run(static_cast<int>(request));
    const bool fits =
        faults.check(run.count <= longest, QC_FAULT_INDEX, "cu_draft", request + 1, run.first + run.count);
    int replacement = fits && !run.is_spoilt() ? none : spoilt;
    int taken = 0;
    QC_ROLLED
    while (replacement == none && taken < run.count) {
      replacement = judge(cg, memory, request, run.first + taken, taken);
      if (replacement == none) ++taken;
    }
    if (replacement == spoilt) taken = -1;
    const int last = replacement == none ? bonus.at<int32_t>(request) : replacement;
    cg.for_each(longest + 1, [&](int i) {
      out.at<int32_t>(request, i) = i < taken ? draft.at<int32_t>(run.first + i) : i == taken ? last : -1;
    });
    if (cg.leads()) accepted.at<int32_t>(request) = taken;
  }

 private:
  // What replaces the draft, or `none` if it is accepted.
  template <class ThreadGroup>
  QC_HD int judge(const ThreadGroup& cg, Shared& memory, int64_t request, int at, int place) const {
    const int token = draft.at<int32_t>(at);
    if (!faults.check(token < vocabulary, QC_FAULT_INDEX, "draft", at, token)) return spoilt;
    const bool is_greedy = greedy.present() && greedy.at<uint8_t>(request) != 0;
    const auto drafted = [&](int other) {
      return draft_probs.present() ? draft_probs.at<float>(at, other) : other == token ? 1.0F : 0;
    };
    if (!is_greedy && token >= 0) {
      const float p = target_probs.at<float>(at, token);
      if (drafted(token) > 0 && p > 0 && uniform.at<float>(at) * drafted(token) <= p) return none;
    }
    const auto counter = static_cast<uint32_t>(seed.each.present() ? place : at);
    const int chosen = draw(
        cg, memory, target_probs.row(at), at,
        [&](float p, int other) { return is_greedy ? p : p - drafted(other); },
        [&, key = seed[request]](float mass, int other) {
          if (is_greedy) return mass;
          return inv_exp.present() ? mass * inv_exp.at<float>(request, other)
                                   : logf(mass) + random_gumbel(key, counter, other);
        });
    return is_greedy && chosen == token && token >= 0 ? none : chosen;
  }
};

struct VerifyTree : Verifier {
  int32_t nodes;
  View first_child, next_sibling, valid, path, tokens;

  explicit VerifyTree(Arguments& in)
      : Verifier(in),
        nodes(in.extent("N")),
        first_child(in.view("first_child")),
        next_sibling(in.view("next_sibling")),
        valid(in.view("valid")),
        path(in.view("path")),
        tokens(in.view("tokens")) {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t request, Shared& memory) const {
    const bool has_tree = !valid.present() || valid.at<uint8_t>(request) != 0;
    const auto counter = static_cast<uint32_t>(seed.each.present() ? 0 : request);
    int node = 0, depth = 0, next = 0;
    for (; next >= 0;
         next = has_tree ? step(request, node, random_uniform(seed[request], counter, depth)) : none) {
      node = next;
      if (cg.leads()) path.at<int32_t>(request, depth) = node;
      if (cg.leads() && depth > 0) tokens.at<int32_t>(request, depth - 1) = token_of(request, node);
      ++depth;
    }
    uint32_t* const excluded = memory.words;
    int children = 0;
    for (int child = has_tree ? link(first_child, request, node) : none; child >= 0;
         child = link(next_sibling, request, child)) {
      if (cg.leads()) excluded[children] = token_of(request, child);
      ++children;
    }
    cg.sync();
    const auto mass = [&](float p, int token) {
      for (int i = 0; i < children; ++i) p = excluded[i] == static_cast<uint32_t>(token) ? 0 : p;
      return p;
    };
    const int last = draw(cg, memory, target_probs.row(request, node), request, mass,
                          [&, key = seed[request] + 0x2545F491U](float p, int token) {
                            return logf(p) + random_gumbel(key, counter, token);
                          });
    if (next == spoilt || last == spoilt) depth = 0;
    cg.for_each(nodes, [&](int i) {
      if (i >= depth) path.at<int32_t>(request, i) = -1;
      if (i >= depth - 1) tokens.at<int32_t>(request, i) = i == depth - 1 ? last : -1;
    });
    if (cg.leads()) accepted.at<int32_t>(request) = depth - 1;
  }

 private:
  // A link only leads to a later node, so every walk ends.
  [[nodiscard]] QC_HD int link(const View& links, int64_t request, int node) const {
    const int next = links.at<int32_t>(request, node);
    const char* name = &links == &first_child ? "first_child" : "next_sibling";
    if (next < 0) return none;
    return faults.check(next > node && next < nodes, QC_FAULT_INDEX, name, request, next) ? next : spoilt;
  }

  [[nodiscard]] QC_HD int token_of(int64_t request, int node) const {
    return draft.at<int32_t>(request, node - 1);
  }

  [[nodiscard]] QC_HD int step(int64_t request, int node, float uniform) const {
    float sum = 0;
    int child = link(first_child, request, node);
    for (; child >= 0; child = link(next_sibling, request, child)) {
      const int token = token_of(request, child);
      if (!faults.check(token < vocabulary, QC_FAULT_INDEX, "draft", request, token)) return spoilt;
      if (token >= 0) sum += target_probs.at<float>(request, node, token);
      if (sum > uniform) break;
    }
    return child;
  }
};

}  // namespace qc::sampling
