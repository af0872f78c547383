// Finishes and writes out the sums of a block of threads, for every main loop.
#pragma once

#include <quixicore/sdk/cuda/shared.cuh>
#include <quixicore/sdk/detail/problem.hpp>

namespace qc::sdk::detail {

// A quad is four neighbouring rows of one token.
inline constexpr int quads_per_panel = panel_rows / 4;

QC_DEVICE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

QC_DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }

// Adds partial sums in order.
QC_DEVICE float4 add_parts(const float4* first, int count, int stride) {
  float4 total = first[0];
#pragma unroll 4
  for (int i = 1; i < count; ++i) total = total + first[i * stride];
  return total;
}

// The tokens of a tile that one thread writes: first, first + step, and so on.
struct TokenTurns {
  int first;
  int step;
};

// One thread's part of the epilogue: the same quad for several tokens. Eight neighbouring lanes must
// cover a panel, with the same tokens.
class QuadWriter {
 public:
  // `quad` counts from the first row of the problem's first panel. Construct this before the main loop: it
  // reads several cache lines of the kernel's parameters, which takes half a microsecond.
  QC_DEVICE QuadWriter(const Problem& problem, TokenTile tile, int quad)
      : problem_(problem), epilogue_(problem.epilogue), tile_(tile), quad_(quad) {
    locate();
    const auto usual = problem.gated() ? Activation::Kind::sigmoid_weighted : Activation::Kind::none;
    const bool plain = epilogue_.mode != Epilogue::Mode::select && epilogue_.glu.activation.kind == usual &&
                       epilogue_.y_dtype != QC_F32 && epilogue_.residual.data == nullptr &&
                       matrix_->bias.data == nullptr && !matrix_->w.info.has_outer_scale() &&
                       is_vector(matrix_->y, epilogue_.y_dtype) && !tile.is_spoilt();
    plain_stride_ = matrix_->y.stride;
    if (plain) plain_y_ = static_cast<uint16_t*>(matrix_->y.data) + tile.first * plain_stride_ + row_;
    asm volatile("" : "+l"(plain_y_), "+l"(plain_stride_));
  }

  // load(token, quads) returns the sums of the tile's token, that many quads after this thread's.
  template <int Unroll = 1, class Load>
  QC_DEVICE void write(TokenTurns turns, Load load) {
    if (plain_y_ != nullptr) {
      if (problem_.gated()) return write_gated<(Unroll + 1) / 2>(turns, load);
      uint16_t* y = plain_y_ + turns.first * plain_stride_;
#pragma unroll Unroll
      for (int token = turns.first; token < tile_.count;
           token += turns.step, y += turns.step * plain_stride_) {
        __stwb(reinterpret_cast<uint2*>(y), narrow(load(token, 0)));
      }
      return;
    }
    // Worked out afresh, so that it holds no registers during the main loop.
    asm volatile("" : "+r"(quad_));
    locate();
    if (!problem_.gated() || panel_ % 2 == 0) write_in_full(turns, load);
  }

 private:
  QC_DEVICE void locate() {
    panel_ = quad_ / quads_per_panel;
    const PanelPlace place = problem_.locate(smaller(panel_, problem_.panels - 1));
    matrix_ = &problem_.matrices[place.matrix];
    row_ = place.panel * panel_rows + quad_ % quads_per_panel * 4;
    rows_ = smaller(4, static_cast<int>(matrix_->w.info.rows) - row_);
  }

  // The threads of a gate's panel and of its up panel take turns.
  template <int Unroll, class Load>
  QC_DEVICE void write_gated(TokenTurns turns, Load load) const {
    Glu glu = epilogue_.glu;
    glu.activation.kind = Activation::Kind::sigmoid_weighted;  // It is, and this drops the others' code.
    const int is_up = quad_ / quads_per_panel % 2;
    uint16_t* const y = plain_y_ - is_up * (problem_.panels / 2) * panel_rows;
#pragma unroll Unroll
    for (int token = turns.first + is_up * turns.step; token < tile_.count; token += 2 * turns.step) {
      const float4 gate = load(token, -is_up * quads_per_panel);
      const float4 up = load(token, (1 - is_up) * quads_per_panel);
      __stwb(reinterpret_cast<uint2*>(y + token * plain_stride_),
             narrow({glu(gate.x, up.x), glu(gate.y, up.y), glu(gate.z, up.z), glu(gate.w, up.w)}));
    }
  }

  // What the sums of four rows are multiplied by, and what is added to them.
  struct RowTerms {
    float4 scale;
    float4 bias;
  };

  QC_DEVICE RowTerms row_terms(int row) const {
    RowTerms terms{{1, 1, 1, 1}, load_quad(matrix_->bias, tile_.expert(), row)};
    QC_ROLLED
    for (int i = 0; i < 4 && matrix_->w.info.has_outer_scale() && rows_ > 0; ++i) {
      terms.scale.x = Place{&matrix_->w.info, tile_.expert(), row + smaller(i, rows_ - 1), 0}.outer_scale();
      terms.scale = rotate(terms.scale);
    }
    return terms;
  }

  template <class Load>
  QC_DEVICE void write_in_full(TokenTurns turns, Load load) const {
    const int halves = problem_.gated() ? 2 : 1;
    RowTerms own{};
    RowTerms of_up{};
    QC_ROLLED
    for (int half = halves - 1; half >= 0; --half) {
      of_up = own;
      own = row_terms(row_ + half * (problem_.panels / 2) * panel_rows);
    }
    if (tile_.is_spoilt()) own.bias = of_up.bias = {NAN, NAN, NAN, NAN};
    QC_ROLLED
    for (int turn = turns.first; turn < tile_.count; turn += turns.step) {
      const int token = tile_.first + turn;
      const float4 residual = load_quad(epilogue_.residual, token, row_);
      float4 sums{};
      float4 up{};
      QC_ROLLED
      for (int half = halves - 1; half >= 0; --half) {
        up = sums;
        sums = load(turn, half * quads_per_panel);
      }
      if (epilogue_.token_scale != nullptr) {
        const auto [factor, least_sum] = epilogue_.token_scale[token];
        if (leave_if_in_doubt(problem_, token, panel_, rows_, least_sum, sums, problem_.gated() ? up : sums))
          continue;
        sums = sums * float4{factor, factor, factor, factor};
        up = up * float4{factor, factor, factor, factor};
      }
      sums = sums * own.scale + own.bias;
      up = up * of_up.scale + of_up.bias;
      if (epilogue_.mode == Epilogue::Mode::select) {
        select(token, sums);
      } else {
        store_quad(token, activate(sums, up) + residual);
      }
    }
  }

  QC_DEVICE static uint32_t panel_lanes() { return 0xFFU << (lane_index() & 24); }

  // By the lanes of a panel. See Doubts. It is called, so that other products need not jump over its code.
  __device__ __noinline__ static bool leave_if_in_doubt(const Problem& problem, int token, int panel,
                                                        int rows, float least_sum, float4 sums, float4 up) {
    if (!(least_sum >= 0)) return false;
    bool is_in_doubt = false;
    QC_ROLLED
    for (int half = 0; half < 2; ++half, sums = up) {
      bool reaches = false;
      bool overflows = false;
      QC_UNROLL
      for (int i = 0; i < 4; ++i) {
        reaches |= i < rows && fabsf(sums.x) >= least_sum;
        overflows |= i < rows && !is_finite(sums.x);
        sums = rotate(sums);
      }
      is_in_doubt |= __any_sync(panel_lanes(), overflows) || !__any_sync(panel_lanes(), reaches);
    }
    if (is_in_doubt && lane_index() % quads_per_panel == 0) {
      problem.doubts().any() = problem.doubts().about(token, panel) = 1;
      if (problem.epilogue.mode == Epilogue::Mode::select)
        problem.epilogue.selection.keys[int64_t{token} * problem.panels + panel] = 0;
    }
    return is_in_doubt;
  }

  QC_DEVICE float4 activate(float4 sums, float4 up) const {
    if (epilogue_.glu.activation.kind == Activation::Kind::none) return sums;
    // A plain activation is a gate whose up value is 1.
    if (!problem_.gated()) up = {1, 1, 1, 1};
    const Glu& glu = epilogue_.glu;
    return {glu(sums.x, up.x), glu(sums.y, up.y), glu(sums.z, up.z), glu(sums.w, up.w)};
  }

  QC_DEVICE void select(int token, float4 logits) const {
    const Scorer scorer = epilogue_.selection.scorer(token);
    uint64_t best = 0;
    QC_ROLLED
    for (int i = 0; i < rows_; ++i) {
      best = larger(best, scorer.key(logits.x, row_ + i));
      logits = rotate(logits);
    }
    QC_ROLLED
    for (int distance = 1; distance < quads_per_panel; distance *= 2)
      best = larger(best, __shfl_xor_sync(panel_lanes(), best, distance));
    if (row_ % panel_rows == 0) epilogue_.selection.keys[int64_t{token} * problem_.panels + panel_] = best;
  }

  // Lets a rolled loop walk through a quad without indexing registers.
  QC_DEVICE static float4 rotate(float4 quad) { return {quad.y, quad.z, quad.w, quad.x}; }

  QC_DEVICE bool is_vector(const Rows& rows, qc_dtype dtype) const {
    return rows_ == 4 && rows.stride % 4 == 0 &&
           (reinterpret_cast<uintptr_t>(rows.data) & (4 * float_bytes(dtype) - 1)) == 0;
  }

  QC_DEVICE uint2 narrow(float4 quad) const {
    if (epilogue_.y_dtype == QC_F16) return {F16::pack(quad.x, quad.y), F16::pack(quad.z, quad.w)};
    return {BF16::pack(quad.x, quad.y), BF16::pack(quad.z, quad.w)};
  }

  // Zeros when there is no such tensor.
  QC_DEVICE float4 load_quad(const Rows& rows, int index, int column) const {
    float4 quad{};
    if (rows.data == nullptr || rows_ <= 0) return quad;
    const int64_t first = index * rows.stride + column;
    if (epilogue_.dtype != QC_F32 && is_vector(rows, epilogue_.dtype)) {
      const uint2 pairs = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(rows.data) + first);
      const auto widen = [&](uint16_t half) {
        return epilogue_.dtype == QC_F16 ? f16_to_float(half) : bf16_to_float(half);
      };
      return {widen(pairs.x), widen(pairs.x >> 16), widen(pairs.y), widen(pairs.y >> 16)};
    }
    QC_ROLLED
    for (int i = 0; i < 4; ++i) {
      quad.x = load_float(rows.data, epilogue_.dtype, first + smaller(i, rows_ - 1));
      quad = rotate(quad);
    }
    return quad;
  }

  QC_DEVICE void store_quad(int token, float4 quad) const {
    const Rows& y = matrix_->y;
    const int64_t first = token * y.stride + row_;
    if (!is_vector(y, epilogue_.y_dtype)) {
      QC_ROLLED
      for (int i = 0; i < rows_; ++i) {
        store_float(y.data, epilogue_.y_dtype, first + i, quad.x);
        quad = rotate(quad);
      }
    } else if (epilogue_.y_dtype == QC_F32) {
      *reinterpret_cast<float4*>(static_cast<float*>(y.data) + first) = quad;
    } else {
      *reinterpret_cast<uint2*>(static_cast<uint16_t*>(y.data) + first) = narrow(quad);
    }
  }

  const Problem& problem_;
  const Epilogue& epilogue_;
  TokenTile tile_;
  int quad_;
  uint16_t* plain_y_ = nullptr;  // set when sums are at most gated before they are stored
  int64_t plain_stride_;
  const Matrix* matrix_;
  int panel_;
  int row_;
  int rows_;  // that exist, of the quad's four
};

}  // namespace qc::sdk::detail
