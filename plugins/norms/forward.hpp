// rms_norm, layer_norm, rms_norm_linear and norm_quant. A task is a token.
#pragma once

#include <kernels/common/dropout.hpp>
#include <kernels/rowwise/quantized_output.hpp>

#include "moments.hpp"

namespace qc::norms {

struct NormInput {
  qc_dtype dtype;
  int64_t tokens;
  int32_t length;
  View x, residual, residual_out, weight, bias;
  float eps, weight_offset;
  Dropout dropout;

  explicit NormInput(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        length(in.extent("D")),
        x(in.rows("x")),
        residual(in.rows("residual")),
        residual_out(in.rows("residual_out")),
        weight(in.rows("weight")),
        eps(in.real("eps", -1)),
        weight_offset(in.real("weight_offset")) {}

  [[nodiscard]] Tasks tasks() const { return {length > 0 ? tokens : 0, length}; }

  // Within a model, the weight has left L2 since the last step.
  template <class ThreadGroup>
  QC_HD void prefetch(const ThreadGroup& cg) const {
    cg.prefetch(weight, length);
    cg.prefetch(bias, length);
  }

  // x + residual, rounded to the dtype.
  template <bool Drops, class ThreadGroup>
  QC_HD auto hold_sum(const ThreadGroup& cg, int64_t token) const {
    const auto terms = cg.hold(length, [this, &cg, token](int column) {
      return both(cg.load(x.row(token), column), load_optional(cg, residual.row(token), column));
    });
    return terms.map([this, &cg, token](int column, const auto& term) {
      if (Drops && dropout.probability > 0) {
        return cg.rounded(dtype, cg.values([&](int i) {
          return dropout.apply(term.first[i], dropout.key(), token * length + column + i) + term.second[i];
        }));
      }
      if (!residual.present()) return term.first;
      return cg.rounded(dtype, cg.values([&](int i) { return term.first[i] + term.second[i]; }));
    });
  }

  template <class Row>
  [[nodiscard]] QC_HD Moments moments_of(const Row& row, Norm norm) const {
    const auto value = [](const auto& chunk, int i) { return chunk[i]; };
    Moments moments;
    if (norm == Norm::layer) moments.find_mean(row, value, length);
    moments.find_rstd(row, value, length, eps);
    return moments;
  }

  // A function from the moments, a column and its sums to the results.
  template <bool MayHaveBias, class ThreadGroup>
  QC_HD auto finisher(const ThreadGroup& cg) const {
    return [this, &cg, weights_at = cg.reader(weight, length), biases_at = cg.reader(bias, length)](
               const Moments& moments, int column, const typename ThreadGroup::Chunk& sum) {
      const auto weights = weights_at(column);
      const auto scaled =
          cg.values([&](int i) { return moments.normalised(sum[i]) * (weights[i] + weight_offset); });
      if (!MayHaveBias || !bias.present()) return scaled;
      const auto biases = biases_at(column);
      return cg.values([&](int i) { return scaled[i] + biases[i]; });
    };
  }
};

template <Norm Kind>
struct Normalise : NormInput {
  static constexpr bool has_common_f32 = Kind == Norm::rms;

  View y;
  bool changes_dtype;

  explicit Normalise(Arguments& in)
      : NormInput(in), y(in.rows("y")), changes_dtype(Kind == Norm::rms && in.dtype("y_dtype") != dtype) {
    if constexpr (Kind == Norm::layer) {
      bias = in.rows("bias");
      dropout = Dropout::read(in, "dropout_p");
    }
  }

  [[nodiscard]] bool is_common() const {
    return dropout.probability == 0 && (!changes_dtype || dtype == QC_F32);
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    constexpr bool drops = Kind == Norm::layer && !ThreadGroup::is_common;
    constexpr bool may_change_dtype =
        Kind == Norm::rms &&
        (!ThreadGroup::is_common || sizeof(typename ThreadGroup::Chunk) == 4 * ThreadGroup::width);
    const auto result = finisher<Kind == Norm::layer>(cg);
    const auto sums = hold_sum<drops>(cg, token);
    const Moments moments = moments_of(sums, Kind);
    sums.each([&](int column, const auto& sum) {
      if constexpr (may_change_dtype) {
        cg.store_any(y.row(token), column, result(moments, column, sum));
      } else {
        cg.store(y.row(token), column, result(moments, column, sum));
      }
      if (residual_out.present()) cg.store(residual_out.row(token), column, sum);
    });
  }
};

// A task is a token and a row of w, and works out the norm for itself.
struct NormaliseAndProject : NormInput {
  static constexpr bool has_common_f32 = true;

  int32_t rows;
  View w, y, projected;

  explicit NormaliseAndProject(Arguments& in)
      : NormInput(in),
        rows(in.extent("N")),
        w(in.rows("w")),
        y(in.rows("y")),
        projected(in.view("projected")) {}

  [[nodiscard]] Tasks tasks() const { return {tokens * rows, length}; }
  [[nodiscard]] static bool is_common() { return true; }
  [[nodiscard]] QC_HD View row_of_w(int64_t row) const { return {w.row(row).data, w.dtype}; }

  using NormInput::prefetch;
  template <class ThreadGroup>
  QC_HD void prefetch(const ThreadGroup& cg, int64_t task) const {
    if (task < rows) cg.prefetch(row_of_w(task), length);
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const auto [token, row] = TokenPart(task, rows);
    const auto result = finisher<false>(cg);
    const View own_row = row_of_w(row);
    const auto w_at = cg.reader(own_row, length);
    const auto sums = hold_sum<false>(cg, token);
    const Moments moments = moments_of(sums, Norm::rms);
    const auto both_of = [&](int column, const auto& sum) {
      return both(cg.rounded(dtype, result(moments, column, sum)), w_at(column));
    };
    const float product =
        sums.map(both_of).sum([](const auto& pair, int i) { return pair.first[i] * pair.second[i]; });
    if (cg.leads()) projected.row(token).put(row, product);
    if (row > 0) return;
    sums.each([&, token = token](int column, const auto& sum) {
      cg.store(y.row(token), column, result(moments, column, sum));
      if (residual_out.present()) cg.store(residual_out.row(token), column, sum);
    });
  }
};

struct NormaliseAndQuantize : NormInput {
  Norm norm;
  QuantizedOutput output;
  int64_t ahead = rows_ahead(length);

  explicit NormaliseAndQuantize(Arguments& in)
      : NormInput(in), norm(in.word("norm") == "layer" ? Norm::layer : Norm::rms), output(in) {
    bias = in.rows("bias");
    if (eps < 0) eps = norm == Norm::layer ? 1e-5F : 1e-6F;
  }

  [[nodiscard]] bool is_common() const {
    return norm == Norm::rms && !bias.present() && (!output.by_groups || output.has_near_groups(length));
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    const auto result = finisher<!ThreadGroup::is_common>(cg);
    const auto sums = hold_sum<false>(cg, token);
    cg.prefetch(x, token + ahead, tokens, length);
    const Moments moments = moments_of(sums, ThreadGroup::is_common ? Norm::rms : norm);
    const auto store_sum = [&](int column, const auto& sum) {
      cg.store(residual_out.row(token), column, sum);
    };
    if (ThreadGroup::is_common && residual_out.present()) sums.each(store_sum);
    const auto finish = [&](int column, const auto& sum) { return result(moments, column, sum); };
    if (!output.by_groups) {
      output.store(cg, sums.map(finish), token, 0, "the normalised x");
    } else if constexpr (ThreadGroup::is_common) {
      output.store_groups(cg, sums.map(finish), token, "the normalised x");
    } else {
      cg.split(length / output.group_size, output.group_size, [&](const auto& part, int group) {
        const int first = group * output.group_size;
        const auto values =
            part.hold(output.group_size, [&](int column) { return sums.at(first + column); })
                .map([&](int column, const auto& sum) { return finish(first + column, sum); });
        output.store(part, values, token, group, "the normalised x");
      });
    }
    // Last, since it may overwrite what is loaded again.
    if (ThreadGroup::is_common || !residual_out.present()) return;
    cg.sync();
    sums.each(store_sum);
  }
};

}  // namespace qc::norms
