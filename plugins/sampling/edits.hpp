// Masks and penalties. A task is a piece of a row: a rule marks its tokens, and then changes each logit once.
#pragma once

#include "selection.hpp"

namespace qc::sampling {

template <class ThreadGroup>
struct Marks {
  const ThreadGroup& cg;
  uint32_t* words;
  int first, count;

  [[nodiscard]] QC_HD bool covers(int token) const { return token >= first && token < first + count; }

  QC_HD void add(int token, uint32_t amount) const {
    if (covers(token)) cg.add_to(words[token - first], amount);
  }

  QC_HD void raise(int token, uint32_t to) const {
    if (covers(token)) cg.raise_to(words[token - first], to);
  }
};

// A rule has mark(row, marks), and changer(row), which is a function of a logit, its token and its mark. If
// mark() is false for any thread, it has found a fault, and the row becomes NaN.
template <class Rule>
struct Edit {
  static constexpr int threads = 256;
  static constexpr int piece = 2048;
  struct Shared {
    uint32_t marks[piece];
    uint32_t is_spoilt;
  };

  int64_t rows;
  int32_t vocabulary;
  View logits, out;
  Rule rule;

  explicit Edit(Arguments& in)
      : rows(in.integer("R")),
        vocabulary(in.extent("V")),
        logits(in.view("logits")),
        out(in.view("out")),
        rule(in) {}

  [[nodiscard]] int64_t count() const { return rows * ceil_div(vocabulary, piece); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& shared) const {
    const TokenPart at(task, ceil_div(vocabulary, piece));
    const Marks<ThreadGroup> marks{cg, shared.marks, at.part * piece,
                                   smaller(vocabulary - at.part * piece, +piece)};
    cg.for_each(marks.count, [&](int i) { shared.marks[i] = 0; });
    if (cg.leads()) shared.is_spoilt = 0;
    cg.sync();
    if (!rule.mark(at.token, marks)) cg.raise_to(shared.is_spoilt, 1);
    cg.sync();
    if (shared.is_spoilt != 0)
      return cg.for_each(marks.count, [&](int i) { out.row(at.token).put(marks.first + i, NAN); });
    const auto change = rule.changer(at.token);
    cg.read(logits.row(at.token), marks.first + cg.rank, ThreadGroup::size, marks.first + marks.count,
            [&](float logit, int token) {
              out.row(at.token).put(token, change(logit, token, shared.marks[token - marks.first]));
            });
  }
};

struct Tokens {
  const int32_t* ids;
  int count;
  bool is_valid = true;

  QC_HD int32_t operator[](int i) const { return ids[i]; }

  [[nodiscard]] QC_HD bool ends_with(const int32_t* others, int length) const {
    bool same = length <= count;
    for (int back = 1; same && back <= length; ++back) same = ids[count - back] == others[length - back];
    return same;
  }
};

struct History {
  View ids, lengths;
  int32_t capacity;
  Faults faults;

  explicit History(Arguments& in)
      : ids(in.view("history")),
        lengths(in.view("history_len")),
        capacity(in.extent("L")),
        faults(in.faults()) {}

  // Empty if there is none, or its length is wrong.
  [[nodiscard]] QC_HD Tokens of(int64_t row) const {
    if (!lengths.present()) return {nullptr, 0};
    if (!faults.check_index(lengths.at<int32_t>(row), capacity + 1, "history_len", row))
      return {nullptr, 0, false};
    return {&ids.at<int32_t>(row), lengths.at<int32_t>(row)};
  }
};

struct MasksMarked {
  QC_HD static auto changer(int64_t /*row*/) {
    return [](float logit, int, uint32_t mark) { return mark != 0 ? -INFINITY : logit; };
  }
};

struct GrammarMask {
  View bitmask;

  explicit GrammarMask(Arguments& in) : bitmask(in.view("bitmask")) {}

  template <class ThreadGroup>
  QC_HD static bool mark(int64_t /*row*/, const Marks<ThreadGroup>& /*marks*/) {
    return true;
  }

  [[nodiscard]] QC_HD auto changer(int64_t row) const {
    return [words = &bitmask.at<uint32_t>(row)](float logit, int token, uint32_t) {
      return (words[token / 32] >> token % 32 & 1) != 0 ? logit : -INFINITY;
    };
  }
};

// A mark's lowest bit says that the prompt has the token, and the others count it after the prompt.
struct Penalties {
  History history;
  int64_t rows;
  View prompt_len, bias, parent;
  PerRow<float> repetition, presence, frequency;
  PerRow<int32_t> eos_id, min_length;

  explicit Penalties(Arguments& in)
      : history(in),
        rows(in.integer("R")),
        prompt_len(in.view("prompt_len")),
        bias(in.matrix("bias")),
        parent(in.view("parent")),
        repetition(in, "repetition"),
        presence(in, "presence"),
        frequency(in, "frequency"),
        eos_id(in, "eos_id"),
        min_length(in, "min_length") {}

  template <class ThreadGroup>
  QC_HD bool mark(int64_t row, const Marks<ThreadGroup>& marks) const {
    const Seen seen = seen_by(row);
    marks.cg.for_each(seen.prompt, [&](int i) { marks.raise(seen.tokens[i], 1); });
    marks.cg.sync();
    marks.cg.for_each(seen.tokens.count - seen.prompt,
                      [&](int i) { marks.add(seen.tokens[seen.prompt + i], 2); });
    const Faults& faults = history.faults;
    return seen.tokens.is_valid && repetition.check(faults, row, 0x1p-149F) && presence.check(faults, row) &&
           frequency.check(faults, row) && eos_id.check(faults, row, -1) && min_length.check(faults, row, 0);
  }

  [[nodiscard]] QC_HD auto changer(int64_t row) const {
    const Seen seen = seen_by(row);
    const int masked = seen.tokens.count - seen.prompt < min_length[row] ? eos_id[row] : -1;
    return [masked, added = bias.row(row), by = repetition[row], once = presence[row], each = frequency[row]](
               float logit, int token, uint32_t mark) {
      if (added.present()) logit += added.get(token);
      if (mark != 0) logit = logit > 0 ? logit / by : logit * by;
      if (mark >= 2) logit -= once + each * static_cast<float>(mark >> 1);
      return token == masked ? -INFINITY : logit;
    };
  }

 private:
  struct Seen {
    Tokens tokens;
    int prompt;
  };

  [[nodiscard]] QC_HD Seen seen_by(int64_t row) const {
    const int64_t source = parent.present() ? parent.at<int32_t>(row) : row;
    if (!history.faults.check_index(source, rows, "parent", row)) return {{nullptr, 0, false}, 0};
    const Tokens tokens = history.of(source);
    const int prompt = prompt_len.present() ? prompt_len.at<int32_t>(source) : 0;
    if (!history.faults.check_index(prompt, history.capacity + 1, "prompt_len", source))
      return {{nullptr, 0, false}, 0};
    return {tokens, smaller(prompt, tokens.count)};
  }
};

struct BadWords : MasksMarked {
  History history;
  View words, word_len;
  int32_t count, longest;

  explicit BadWords(Arguments& in)
      : history(in),
        words(in.view("words")),
        word_len(in.view("word_len")),
        count(in.extent("W")),
        longest(in.extent("n")) {}

  template <class ThreadGroup>
  QC_HD bool mark(int64_t row, const Marks<ThreadGroup>& marks) const {
    const Tokens seen = history.of(row);
    bool is_valid = seen.is_valid;
    marks.cg.for_each(count, [&](int number) {
      const int length = word_len.at<int32_t>(row, number);
      is_valid = is_valid && history.faults.check_index(length, longest + 1, "word_len", row);
      if (!is_valid || length == 0) return;
      const int32_t* word = &words.at<int32_t>(row, number);
      if (marks.covers(word[length - 1]) && seen.ends_with(word, length - 1))
        marks.raise(word[length - 1], 1);
    });
    return is_valid;
  }
};

struct NoRepeatNgram : MasksMarked {
  History history;
  PerRow<int32_t> size;

  explicit NoRepeatNgram(Arguments& in) : history(in), size(in, "n") {}

  template <class ThreadGroup>
  QC_HD bool mark(int64_t row, const Marks<ThreadGroup>& marks) const {
    const Tokens seen = history.of(row);
    if (!size.check(history.faults, row, 0)) return false;
    if (size[row] == 0) return seen.is_valid;
    const int before = size[row] - 1;
    marks.cg.for_each(seen.count - before, [&](int first) {
      const int last = seen[first + before];
      if (marks.covers(last) && seen.ends_with(seen.ids + first, before)) marks.raise(last, 1);
    });
    return seen.is_valid;
  }
};

// A mark is the longest repetition that the token would extend.
struct Dry {
  History history;
  int32_t vocabulary;
  View breaker;
  PerRow<float> multiplier, base;
  PerRow<int32_t> allowed_length, max_ngram, max_occurrences;

  explicit Dry(Arguments& in)
      : history(in),
        vocabulary(in.extent("V")),
        breaker(in.view("breaker")),
        multiplier(in, "multiplier"),
        base(in, "base"),
        allowed_length(in, "allowed_length"),
        max_ngram(in, "max_ngram"),
        max_occurrences(in, "max_occurrences") {}

  template <class ThreadGroup>
  QC_HD bool mark(int64_t row, const Marks<ThreadGroup>& marks) const {
    const Tokens seen = history.of(row);
    const int last = seen.count - 1;
    const Faults& faults = history.faults;
    if (!seen.is_valid || !multiplier.check(faults, row) || !base.check(faults, row, 0) ||
        !allowed_length.check(faults, row, 0) || !max_ngram.check(faults, row, 0) ||
        !max_occurrences.check(faults, row, 0))
      return false;
    if (multiplier[row] == 0 || last < 1 || breaks(seen[last])) return true;
    const Run run = marks.cg.own_run(last);  // counted back from the last but one
    int own = 0, all = 0;
    for (int back = run.first; back < run.end; ++back) own += seen[last - 1 - back] == seen[last] ? 1 : 0;
    int later = marks.cg.sum_before(own, all);
    for (int back = run.first; back < run.end && later < max_occurrences[row]; ++back) {
      const int at = last - 1 - back;
      if (seen[at] != seen[last]) continue;
      ++later;
      if (!marks.covers(seen[at + 1]) || breaks(seen[at + 1])) continue;
      const int most = smaller(at + 1, max_ngram[row]);
      int length = 0;
      while (length < most && seen[at - length] == seen[last - length] && !breaks(seen[at - length]))
        ++length;
      marks.raise(seen[at + 1], length);
    }
    return true;
  }

  [[nodiscard]] QC_HD auto changer(int64_t row) const {
    return [by = multiplier[row], growth = base[row], allowed = allowed_length[row]](float logit, int,
                                                                                     uint32_t mark) {
      const int excess = static_cast<int>(mark) - allowed;
      return mark != 0 && excess >= 0 ? logit - by * powf(growth, static_cast<float>(excess)) : logit;
    };
  }

 private:
  [[nodiscard]] QC_HD bool breaks(int token) const {
    return breaker.present() && token >= 0 && token < vocabulary && breaker.at<uint8_t>(token) != 0;
  }
};

}  // namespace qc::sampling
