// Cross-entropy and its gradient, each in one pass over the logits.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::utils {
using namespace kernels;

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

  template <class ThreadGroup, class Chunk>
  QC_HD auto capped(const ThreadGroup& cg, const Chunk& chunk) const {
    if (softcap > 0) return cg.values([&](int i) { return softcap * tanhf(chunk[i] / softcap); });
    return as_floats(cg, chunk);
  }
};

// A task is a row.
struct CrossEntropy : Classes {
  View loss;

  explicit CrossEntropy(Arguments& in) : Classes(in), loss(in.view("loss")) {}

  [[nodiscard]] Tasks tasks() const { return {tokens, length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    const int64_t wanted = target_of(token);
    if (wanted == ignore_index) return finish(cg, token, 0, 0);
    if (!faults.check_index(wanted, length, "target", token)) return finish(cg, token, NAN, NAN);
    // The CPU's one thread adds a whole row.
    std::conditional_t<ThreadGroup::width == 1, double, float> weights = 0, total = 0;
    float most = -0x1.FFFFFEp127F;  // Finite, so that no difference is NaN.
    cg.hold(length, [&](int column) {
        return cg.load(logits.row(token), column);
      }).each([&](int, const auto& chunk) {
      const auto z = capped(cg, chunk);
      const float before = most;
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::width; ++i) most = fmaxf(most, z[i]);
      weights *= exponential(before - most);
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::width; ++i) {
        weights += exponential(z[i] - most);
        total += z[i];
      }
    });
    const auto add = [](float a, float b) { return a + b; };
    const float largest = cg.reduce(most, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
    const float excess = logf(cg.reduce(static_cast<float>(weights) * exponential(most - largest), 0, add));
    const float mean = cg.reduce(static_cast<float>(total), 0, add) / static_cast<float>(length);
    const float own = capped(SingleValues{}, Floats<1>{{logits.row(token).get(wanted)}})[0];
    // Differences from the largest, so that a small loss does not cancel.
    float value = excess + (smoothing < 1 ? (1 - smoothing) * (largest - own) : 0);
    if (smoothing > 0) value += smoothing * (largest - mean);
    if (z_loss > 0) value += z_loss * (largest + excess) * (largest + excess);
    finish(cg, token, value, largest + excess);
  }

  template <class ThreadGroup>
  QC_HD void finish(const ThreadGroup& cg, int64_t token, float value, float log_sum) const {
    if (!cg.leads()) return;
    loss.at<float>(token) = value;
    if (lse.present()) lse.at<float>(token) = log_sum;
  }
};

struct CrossEntropyGradient : Classes {
  View dloss, dlogits;

  explicit CrossEntropyGradient(Arguments& in)
      : Classes(in), dloss(in.view("dloss")), dlogits(in.rows("dlogits")) {}

  [[nodiscard]] Tasks tasks() const { return Pieces{tokens, length}.tasks(); }
  [[nodiscard]] bool is_common() const { return softcap == 0; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Pieces::Piece piece = Pieces{tokens, length}[task];
    const auto row = hold_short(
        cg, piece.length, [&](int column) { return cg.load(logits.row(piece.row), piece.first + column); });
    const int64_t wanted = target_of(piece.row);
    const bool is_ignored = wanted == ignore_index;
    const bool is_valid = is_ignored || faults.check_index(wanted, length, "target", piece.row);
    const float log_sum = lse.at<float>(piece.row);
    const float outer = is_valid ? dloss.at<float>(piece.row) : NAN;
    const float gain = 1 + 2 * z_loss * log_sum;
    const float spread = smoothing / static_cast<float>(length);
    const bool is_capped = !ThreadGroup::is_common && softcap > 0;
    row.each([&](int column, const auto& chunk) {
      const auto z = is_capped ? capped(cg, chunk) : as_floats(cg, chunk);
      const int own = static_cast<int>(wanted) - piece.first - column;
      cg.store(dlogits.row(piece.row), piece.first + column, cg.values([&](int i) {
        float slope = fmaf(gain, exponential(z[i] - log_sum), i == own ? smoothing - 1 - spread : -spread);
        if (is_capped) slope *= 1 - z[i] / softcap * (z[i] / softcap);
        return is_ignored ? 0 : outer * slope;
      }));
    });
  }
};

}  // namespace qc::utils
