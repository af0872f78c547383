// Beam search.
#pragma once

#include "selection.hpp"

namespace qc::sampling {

struct Beams {
  static constexpr int threads = 1024;
  using Shared = SelectionMemory;

  int32_t batch, width, vocabulary;
  // The best of each beam, best first. So of two equal scores the earlier has the lower beam or token.
  float* scores;
  int32_t* tokens;

  explicit Beams(Arguments& in)
      : batch(in.extent("B")),
        width(in.extent("W")),
        vocabulary(in.extent("V")),
        scores(in.workspace<float>(int64_t{batch} * width * width)),
        tokens(in.workspace<int32_t>(int64_t{batch} * width * width)) {}
};

// A task is a beam.
struct OfferTokens : Beams {
  View logits, score, finished;
  int32_t pad_id;

  explicit OfferTokens(Arguments& in)
      : Beams(in),
        logits(in.view("logits")),
        score(in.view("score")),
        finished(in.view("finished")),
        pad_id(static_cast<int32_t>(in.integer("pad_id"))) {}

  [[nodiscard]] int64_t count() const { return int64_t{batch} * width; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& memory) const {
    const TokenPart at(task, width);
    const float so_far = score.at<float>(at.token, at.part);
    const bool ended = finished.present() && finished.at<uint8_t>(at.token, at.part) != 0;
    int offered = 0;
    if (!ended) {
      const Vector row = logits.row(at.token, at.part);
      const auto all = whole_row(cg, memory, row, vocabulary, [](float logit, int) { return logit; });
      const float largest = value_of_key(best_key(all));
      const float log_sum = logf(sum_over(all, [&](float logit, int) { return expf(logit - largest); }));
      const auto total = [=](float logit, int) { return so_far + (usable(logit) - largest - log_sum); };
      offered = shortlist(whole_row(cg, memory, row, vocabulary, total), width).length;
    }
    cg.for_each(width, [&](int i) {
      const bool pads = ended && i == 0;
      scores[task * width + i] = i < offered ? value_of_key(memory.sorted[i]) : pads ? so_far : -INFINITY;
      tokens[task * width + i] = i < offered ? index_of_key(memory.sorted[i]) : pad_id;
    });
  }
};

// A task is a request.
struct ChooseBeams : Beams {
  View token, parent, new_score;

  explicit ChooseBeams(Arguments& in)
      : Beams(in), token(in.view("token")), parent(in.view("parent")), new_score(in.view("new_score")) {}

  [[nodiscard]] int64_t count() const { return batch; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t request, Shared& memory) const {
    const int64_t first = request * width * width;
    const Vector offers{reinterpret_cast<char*>(scores + first), QC_F32};
    const int chosen =
        shortlist(whole_row(cg, memory, offers, width * width, [](float score, int) { return score; }), width)
            .length;
    cg.for_each(width, [&](int i) {
      const int offer = i < chosen ? index_of_key(memory.sorted[i]) : -1;
      token.at<int32_t>(request, i) = offer < 0 ? -1 : tokens[first + offer];
      parent.at<int32_t>(request, i) = offer < 0 ? i : offer / width;
      new_score.at<float>(request, i) = offer < 0 ? -INFINITY : scores[first + offer];
    });
  }
};

// A task is a beam.
struct ReorderPages {
  static constexpr int threads = 128;
  using Shared = NothingShared;

  int32_t batch, width, pages, page;
  bool remaps;
  View parent, block_table, seq_lens, table, pairs;
  Faults faults;

  explicit ReorderPages(Arguments& in)
      : batch(in.extent("B")),
        width(in.extent("W")),
        pages(in.extent("n")),
        page(in.extent("page")),
        remaps(in.word("mode") == "remap"),
        parent(in.view("parent")),
        block_table(in.view("block_table")),
        seq_lens(in.view("seq_lens")),
        table(in.view("table")),
        pairs(in.view("pairs")),
        faults(in.faults()) {}

  [[nodiscard]] int64_t count() const { return int64_t{batch} * width; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t beam, Shared& /*shared*/) const {
    const TokenPart at(beam, width);
    const int given = parent.at<int32_t>(at.token, at.part);
    const bool has_parent = faults.check_index(given, width, "parent", at.token);
    const int64_t source = at.token * width + given;
    cg.for_each(pages, [&](int i) {
      // A copy from the invalid page fills the beam's own with NaN.
      const int from = has_parent ? block_table.at<int32_t>(source, i) : invalid_index<int32_t>;
      if (remaps) {
        table.at<int32_t>(beam, i) = from;
        return;
      }
      const int to = block_table.at<int32_t>(beam, i);
      const bool copies = (!has_parent || source != beam) && int64_t{i} * page < seq_lens.at<int32_t>(beam) &&
                          from >= 0 && to >= 0;
      pairs.at<int64_t>(beam * pages + i, 0) = copies ? from : -1;
      pairs.at<int64_t>(beam * pages + i, 1) = copies ? to : -1;
    });
  }
};

}  // namespace qc::sampling
