// The norms' gradients. Those of the weight and the bias are sums over all tokens: each thread group adds up
// its own tokens in the workspace, and a second job adds the thread groups' sums in a fixed order.
#pragma once

#include <kernels/blockwise/job.hpp>

#include "moments.hpp"

namespace qc::norms {

template <Norm Kind>
struct ParameterSums {
  static constexpr int64_t most_parts = 512;
  static constexpr int parameters = Kind == Norm::layer ? 2 : 1;

  int64_t tokens;
  int32_t length;
  View gradients[2];  // dweight and dbias
  int64_t parts;
  float* sums;  // [parameter][part][column]

  explicit ParameterSums(Arguments& in)
      : tokens(in.integer("T")),
        length(in.extent("D")),
        gradients{in.view("dweight"), Kind == Norm::layer ? in.view("dbias") : View{}},
        parts(gradients[0].present() || gradients[1].present() ? smaller(tokens, +most_parts) : tokens),
        sums(in.workspace<float>(parameters * most_parts * length)) {}

  [[nodiscard]] QC_HD Vector part_row(int parameter, int64_t part) const {
    return {reinterpret_cast<char*>(sums + (parameter * most_parts + part) * length), QC_F32};
  }
};

template <Norm Kind>
struct InputGradient : ParameterSums<Kind> {
  using ParameterSums<Kind>::length, ParameterSums<Kind>::parameters, ParameterSums<Kind>::part_row;
  static constexpr bool needs_many_registers = true;
  static constexpr bool fills_the_gpu_once = true;

  qc_dtype dtype;
  View x, weight, dy, dx, mean, rstd;
  float eps, weight_offset;

  explicit InputGradient(Arguments& in)
      : ParameterSums<Kind>(in),
        dtype(in.dtype("dtype")),
        x(in.rows("x")),
        weight(in.rows("weight")),
        dy(in.rows("dy")),
        dx(in.rows("dx")),
        mean(Kind == Norm::layer ? in.view("mean") : View{}),
        rstd(in.view("rstd")),
        eps(in.real("eps")),
        weight_offset(in.real("weight_offset")) {}

  [[nodiscard]] Tasks tasks() const { return {length > 0 ? this->parts : 0, length}; }

  [[nodiscard]] bool is_common() const { return this->gradients[0].present(); }

  template <class ThreadGroup>
  QC_HD void prefetch(const ThreadGroup& cg, int64_t token) const {
    cg.prefetch(x, token, this->tokens, length);
    cg.prefetch(dy, token, this->tokens, length);
  }

  // The parameters' sums stay in registers if they fit.
  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t part) const {
    const auto sums =
        cg.hold(ThreadGroup::is_common ? length : 0, [](int /*column*/) { return Sums<ThreadGroup>{}; });
    for (int64_t token = part; token < this->tokens; token += this->parts) run_token(cg, token, part, sums);
    sums.each([&](int column, const Sums<ThreadGroup>& sum) {
      QC_UNROLL
      for (int parameter = 0; parameter < parameters; ++parameter) {
        if (this->gradients[parameter].present())
          cg.store_any(part_row(parameter, part), column, sum.of[parameter]);
      }
    });
  }

 private:
  template <class ThreadGroup>
  struct Sums {
    Floats<ThreadGroup::width> of[parameters];
  };

  template <class Chunk>
  struct Operands {
    Chunk x, dy;
  };

  // With x centred and g = dy * weight, the sums of x * x and g * x; for a layer norm also of x and g.
  using Totals = Floats<Kind == Norm::layer ? 4 : 2>;

  struct Factors {
    float rstd, shift;  // which normalise x
    float mean_g, along_x;
  };

  template <class ThreadGroup, class HeldSums>
  QC_HD void run_token(const ThreadGroup& cg, int64_t token, int64_t part, const HeldSums& sums) const {
    using Held = Operands<typename ThreadGroup::Chunk>;
    const auto row = cg.hold(length, [&](int column) -> Held {
      return {cg.load(x.row(token), column), cg.load(dy.row(token), column)};
    });
    const float centre = centre_of(row, token);
    // The weights are loaded again for each use, to leave their registers to the sums.
    const auto weighted = [&](int column, const Held& held) {
      const auto weights = cg.load(weight.row(), column);
      return cg.values([&](int i) { return held.dy[i] * (weights[i] + weight_offset); });
    };
    const auto terms = row.map([&](int column, const Held& packed) {
      const Held held = afresh(packed);
      const auto g = weighted(column, held);
      float squares = -0.0F, products = -0.0F, of_x = -0.0F, of_g = -0.0F;
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::width; ++i) {
        const float centred = held.x[i] - centre;
        squares = fmaf(centred, centred, squares);
        products = fmaf(g[i], centred, products);
        of_x += centred;
        of_g += g[i];
      }
      if constexpr (Kind == Norm::layer)
        return Totals{{squares, products, of_x, of_g}};
      else
        return Totals{{squares, products}};
    });
    const Factors by = factors_of(terms.totals(), token);
    prefetch(cg, token + this->parts);  // Any earlier, it would only delay this token's loads.
    const auto finish = [&](int column, const Held& packed, Sums<ThreadGroup>& sum) {
      const Held held = afresh(packed);
      const auto g = weighted(column, held);
      const auto unit = cg.values([&](int i) { return fmaf(held.x[i] - centre, by.rstd, by.shift); });
      QC_UNROLL
      for (int parameter = 0; parameter < parameters; ++parameter) {
        const auto added_to = [&](const Floats<ThreadGroup::width>& before) {
          return cg.values(
              [&](int i) { return fmaf(held.dy[i], parameter == 0 ? unit[i] : 1.0F, before[i]); });
        };
        if constexpr (ThreadGroup::is_common)
          sum.of[parameter] = added_to(sum.of[parameter]);
        else
          add_to_part(cg, parameter, part, token, column, added_to);
      }
      cg.store(dx.row(token), column,
               cg.values([&](int i) { return by.rstd * fmaf(-unit[i], by.along_x, g[i] - by.mean_g); }));
    };
    if constexpr (ThreadGroup::is_common) {
      row.each_with(sums, finish);
    } else {
      Sums<ThreadGroup> unused{};
      row.each([&](int column, const Held& held) { finish(column, held, unused); });
    }
  }

  // Keeps the compiler from holding on to widened values, for which a layer norm has no room.
  template <class Held>
  QC_HD static Held afresh(Held held) {
#ifdef __CUDA_ARCH__
    QC_UNROLL
    for (int i = 0; Kind == Norm::layer && i < int{sizeof held / 4}; ++i)
      asm volatile("" : "+r"(reinterpret_cast<uint32_t*>(&held)[i]));
#endif
    return held;
  }

  template <class Row>
  [[nodiscard]] QC_HD float centre_of(const Row& row, int64_t token) const {
    if (Kind == Norm::rms) return 0;
    if (mean.present()) return mean.at<float>(token);
    return row.sum([](const auto& held, int i) { return held.x[i]; }) / static_cast<float>(length);
  }

  [[nodiscard]] QC_HD Factors factors_of(const Totals& totals, int64_t token) const {
    const float share = 1 / static_cast<float>(length);
    float variance = totals[0] * share, covariance = totals[1] * share;
    float remainder = 0, mean_g = 0;  // The first is what f32 lost of a large mean.
    if constexpr (Kind == Norm::layer) {
      remainder = mean.present() ? 0 : totals[2] * share;
      mean_g = totals[3] * share;
      variance = fabsf(variance - remainder * remainder);
      covariance -= remainder * mean_g;
    }
    const float scale = rstd.present() ? rstd.at<float>(token) : 1 / sqrtf(variance + eps);
    return {scale, -remainder * scale, mean_g, covariance * scale};
  }

  template <class ThreadGroup, class AddedTo>
  QC_HD void add_to_part(const ThreadGroup& cg, int parameter, int64_t part, int64_t token, int column,
                         AddedTo added_to) const {
    if (!this->gradients[parameter].present()) return;
    const Vector own = part_row(parameter, part);
    cg.store_any(own, column,
                 added_to(token == part ? Floats<ThreadGroup::width>{} : cg.load_any(own, column)));
  }
};

// A block takes some columns of one parameter, as many as fill a line of memory.
template <Norm Kind>
struct ParameterGradients : ParameterSums<Kind> {
  using ParameterSums<Kind>::ParameterSums, ParameterSums<Kind>::length;
  static constexpr int columns = 32, slices = 32;
  static constexpr int threads = columns * slices;

  struct Shared {
    float of_slice[slices][columns];
  };

  [[nodiscard]] int64_t count() const {
    const int wanted = this->gradients[1].present() ? 2 : this->gradients[0].present() ? 1 : 0;
    return int64_t{wanted} * ceil_div(length, columns);
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& shared) const {
    const int per_parameter = ceil_div(length, columns);
    const int parameter = task < per_parameter ? 0 : 1;
    const int first = (static_cast<int>(task) - parameter * per_parameter) * columns;
    const View& gradient = this->gradients[parameter];
    if (!gradient.present()) return;
    cg.for_each(threads, [&](int i) {
      const int slice = i / columns, column = smaller(first + i % columns, length - 1);
      float total = 0;
      QC_UNROLL
      for (int step = 0; step < this->most_parts / slices; ++step) {
        const int part = step * slices + slice;
        total += part < this->parts ? this->part_row(parameter, part).get(column) : 0;
      }
      shared.of_slice[slice][i % columns] = total;
    });
    cg.sync();
    cg.for_each(smaller(length - first, +columns), [&](int i) {
      float total = 0;
      QC_UNROLL
      for (const auto& slice : shared.of_slice) total += slice[i];
      gradient.at<float>(first + i) = total;
    });
  }
};

}  // namespace qc::norms
