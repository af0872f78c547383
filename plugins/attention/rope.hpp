// rope. A span is a few heads of a token, so that a thread's angles serve several. A thread has both values
// of its pairs, and so may write in place.
#pragma once

#include <quixicore/sdk/detail/spans/rotary.hpp>

namespace qc::attention {
using namespace sdk;
using namespace sdk::detail;

struct Rope : Heads {
  static constexpr int span_heads = 4;

  explicit Rope(Arguments& in) : Heads(in) { in.need_whole_chunks(rotary.width / 2); }

  // A thread for each chunk of angles.
  [[nodiscard]] Spans spans() const { return {tokens * ceil_div(heads, span_heads), 2 * int64_t{length}}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, ceil_div(heads, span_heads));
    const int first = at.part * span_heads;
    const int count = smaller(heads - first, +span_heads);
    team.for_each(rotary.width / 2 / Team::width,
                  [&](int i) { turn(team, at.token, first, count, i * Team::width); });
    if (rotary.width == length || !rotary.has_position(at.token)) return;
    const int unturned = (length - rotary.width) / Team::width;
    team.for_each(count * unturned, [&](int i) {
      const int head = first + i / unturned;
      const int place = i % unturned * Team::width;
      const int column = place < rotary.offset ? place : place + rotary.width;
      team.store(y.row(at.token, head), column, team.load(x.row(at.token, head), column));
    });
  }

 private:
  template <class Team>
  QC_HD void turn(const Team& team, int64_t token, int first_head, int count, int pair) const {
    constexpr int width = Team::width;
    const int low = rotary.offset + (rotary.interleaved ? 2 * pair : pair);
    const int high = low + (rotary.interleaved ? width : rotary.width / 2);
    Both<typename Team::Chunk> held[span_heads];
    QC_UNROLL
    for (int h = 0; h < span_heads; ++h) {
      const Vector head = x.row(token, first_head + smaller(h, count - 1));
      held[h] = {team.load(head, low), team.load(head, high)};
    }
    if (!rotary.has_position(token)) return;
    const Vector angles = rotary.cos_sin.row(rotary.positions.at<int64_t>(token));
    const auto cosines = team.load_any(angles, pair);
    const auto sines = team.load_any(angles, rotary.width / 2 + pair);

    // place(i, member) is where a value of pair i lies in the two chunks.
    const auto turn_heads = [&](auto place) {
      QC_UNROLL
      for (int h = 0; h < span_heads; ++h) {
        const auto value = [&](int at) { return (at < width ? held[h].first : held[h].second)[at % width]; };
        float turned[2 * width];
        QC_UNROLL
        for (int i = 0; i < width; ++i) {
          const float a = value(place(i, 0));
          const float b = value(place(i, 1));
          turned[place(i, 0)] = a * cosines[i] - b * sines[i];
          turned[place(i, 1)] = b * cosines[i] + a * sines[i];
        }
        if (h >= count) break;
        const Vector head = y.row(token, first_head + h);
        team.store(head, low, team.values([&](int i) { return turned[i]; }));
        team.store(head, high, team.values([&](int i) { return turned[width + i]; }));
      }
    };
    if (rotary.interleaved) return turn_heads([](int i, int member) { return 2 * i + member; });
    turn_heads([](int i, int member) { return i + member * Team::width; });
  }
};

}  // namespace qc::attention
