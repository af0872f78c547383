// Cross-entropy and its gradient, each in one pass over the logits.
#pragma once

#include <quixicore/sdk/detail/spans/job.hpp>

namespace qc::utils {
using namespace sdk;
using namespace sdk::detail;

struct Classes {
  qc_dtype dtype;
  int64_t tokens;
  int32_t length;
  int64_t ignore_index;
  float smoothing, z_loss, softcap;
  View logits, target, lse;
  Faults faults;

  explicit Classes(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        length(in.extent("V")),
        ignore_index(in.integer("ignore_index")),
        smoothing(in.real("label_smoothing")),
        z_loss(in.real("z_loss")),
        softcap(in.real("softcap")),
        logits(in.rows("logits")),
        target(in.view("target")),
        lse(in.view("lse")),
        faults(in.faults()) {}

  [[nodiscard]] QC_HD int64_t target_of(int64_t token) const {
    return target.dtype == QC_I64 ? target.at<int64_t>(token) : target.at<int32_t>(token);
  }

  template <class Team, class Chunk>
  QC_HD auto capped(const Team& team, const Chunk& chunk) const {
    if (softcap > 0) return team.values([&](int i) { return softcap * tanhf(chunk[i] / softcap); });
    return as_floats(team, chunk);
  }
};

// A span is a row.
struct CrossEntropy : Classes {
  View loss;

  explicit CrossEntropy(Arguments& in) : Classes(in), loss(in.view("loss")) {}

  [[nodiscard]] Spans spans() const { return {tokens, length}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t token) const {
    const int64_t wanted = target_of(token);
    if (wanted == ignore_index) return finish(team, token, 0, 0);
    if (!faults.check_index(wanted, length, "target", token)) return finish(team, token, NAN, NAN);
    // The CPU's one thread adds a whole row.
    std::conditional_t<Team::width == 1, double, float> weights = 0, total = 0;
    float most = -0x1.FFFFFEp127F;  // Finite, so that no difference is NaN.
    team.hold(length, [&](int column) { return team.load(logits.row(token), column); })
        .each([&](int, const auto& chunk) {
          const auto z = capped(team, chunk);
          const float before = most;
          QC_UNROLL
          for (int i = 0; i < Team::width; ++i) most = fmaxf(most, z[i]);
          weights *= exponential(before - most);
          QC_UNROLL
          for (int i = 0; i < Team::width; ++i) {
            weights += exponential(z[i] - most);
            total += z[i];
          }
        });
    const auto add = [](float a, float b) { return a + b; };
    const float largest = team.reduce(most, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
    const float excess = logf(team.reduce(static_cast<float>(weights) * exponential(most - largest), 0, add));
    const float mean = team.reduce(static_cast<float>(total), 0, add) / static_cast<float>(length);
    const float own = capped(SingleValues{}, Floats<1>{{logits.row(token).get(wanted)}})[0];
    // Differences from the largest, so that a small loss does not cancel.
    float value = excess + (smoothing < 1 ? (1 - smoothing) * (largest - own) : 0);
    if (smoothing > 0) value += smoothing * (largest - mean);
    if (z_loss > 0) value += z_loss * (largest + excess) * (largest + excess);
    finish(team, token, value, largest + excess);
  }

  template <class Team>
  QC_HD void finish(const Team& team, int64_t token, float value, float log_sum) const {
    if (!team.leads()) return;
    loss.at<float>(token) = value;
    if (lse.present()) lse.at<float>(token) = log_sum;
  }
};

struct CrossEntropyGradient : Classes {
  View dloss, dlogits;

  explicit CrossEntropyGradient(Arguments& in)
      : Classes(in), dloss(in.view("dloss")), dlogits(in.rows("dlogits")) {}

  [[nodiscard]] Spans spans() const { return Pieces{tokens, length}.spans(); }
  [[nodiscard]] bool is_common() const { return softcap == 0; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Pieces::Piece piece = Pieces{tokens, length}[span];
    const auto row = hold_short(team, piece.length, [&](int column) {
      return team.load(logits.row(piece.row), piece.first + column);
    });
    const int64_t wanted = target_of(piece.row);
    const bool is_ignored = wanted == ignore_index;
    const bool is_valid = is_ignored || faults.check_index(wanted, length, "target", piece.row);
    const float log_sum = lse.at<float>(piece.row);
    const float outer = is_valid ? dloss.at<float>(piece.row) : NAN;
    const float gain = 1 + 2 * z_loss * log_sum;
    const float spread = smoothing / static_cast<float>(length);
    const bool is_capped = !Team::is_common && softcap > 0;
    row.each([&](int column, const auto& chunk) {
      const auto z = is_capped ? capped(team, chunk) : as_floats(team, chunk);
      const int own = static_cast<int>(wanted) - piece.first - column;
      team.store(dlogits.row(piece.row), piece.first + column, team.values([&](int i) {
        float slope = fmaf(gain, exponential(z[i] - log_sum), i == own ? smoothing - 1 - spread : -spread);
        if (is_capped) slope *= 1 - z[i] / softcap * (z[i] / softcap);
        return is_ignored ? 0 : outer * slope;
      }));
    });
  }
};

}  // namespace qc::utils
