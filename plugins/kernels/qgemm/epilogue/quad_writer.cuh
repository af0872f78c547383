// The end of every quantized product: scales, bias, activation or GLU, residual, and the store or the
// selection.
#pragma once

#include <kernels/qgemm/epilogue/quads.cuh>

namespace qc::kernels {

// The tokens of a tile that one thread writes: first, first + step, and so on.
struct TokenTurns {
  int first;
  int step;
};

// One thread's part of the epilogue: the same quad for several tokens. Eight neighbouring lanes must
// cover an n-tile, with the same tokens.
template <bool MayHaveOuterScale>
class QuadWriter {
 public:
  // `quad` counts from the first row of the problem's first n-tile. Construct this before the main loop: it
  // reads several cache lines of the kernel's parameters, which takes half a microsecond.
  QC_DEVICE QuadWriter(const Problem& problem, TokenTile tile, int quad)
      : problem_(problem), epilogue_(problem.epilogue), tile_(tile), quad_(quad) {
    locate();
    const auto usual = problem.gated() ? Activation::Kind::sigmoid_weighted : Activation::Kind::none;
    const bool plain = epilogue_.mode != EpilogueParams::Mode::select &&
                       epilogue_.glu.activation.kind == usual && epilogue_.token_scale == nullptr &&
                       (epilogue_.y_dtype != QC_F32 || !problem.gated()) &&
                       epilogue_.residual.data == nullptr && matrix_->bias.data == nullptr &&
                       !has_outer_scale() && is_vector(matrix_->y, epilogue_.y_dtype) && !tile.is_spoilt();
    const int halves = float_bytes(epilogue_.y_dtype) / 2;
    plain_stride_ = matrix_->y.stride * halves;
    if (plain)
      plain_y_ = static_cast<uint16_t*>(matrix_->y.data) + tile.first * plain_stride_ + row_ * halves;
    asm volatile("" : "+l"(plain_y_), "+l"(plain_stride_));
  }

  // load(token, quads) returns the accumulators of the tile's token, that many quads after this thread's.
  template <int Unroll = 1, class Load>
  QC_DEVICE void write(TokenTurns turns, Load load) {
    if (plain_y_ != nullptr) {
      if (problem_.gated()) return write_gated<(Unroll + 1) / 2>(turns, load);
      if (epilogue_.y_dtype == QC_F32)
        return write_plain<1>(turns, [&](int token) { return load(token, 0); });
      return write_plain<Unroll>(turns, [&](int token) { return narrow(load(token, 0)); });
    }
    // Worked out afresh, so that it holds no registers during the main loop.
    asm volatile("" : "+r"(quad_));
    locate();
    if (!problem_.gated() || n_tile_ % 2 == 0) write_in_full(turns, load);
  }

 private:
  QC_DEVICE bool has_outer_scale() const { return MayHaveOuterScale && problem_.has_outer_scale; }

  QC_DEVICE void locate() {
    n_tile_ = quad_ / quads_per_n_tile;
    const NTilePlace place = problem_.locate(smaller(n_tile_, problem_.n_tiles - 1));
    matrix_ = &problem_.matrices[place.matrix];
    row_ = place.n_tile * n_tile_rows + quad_ % quads_per_n_tile * 4;
    rows_ = smaller(4, static_cast<int>(matrix_->w.info.rows) - row_);
  }

  template <int Unroll, class QuadOf>
  QC_DEVICE void write_plain(TokenTurns turns, QuadOf quad_of) const {
    uint16_t* y = plain_y_ + turns.first * plain_stride_;
#pragma unroll Unroll
    for (int token = turns.first; token < tile_.count; token += turns.step, y += turns.step * plain_stride_)
      __stwb(reinterpret_cast<decltype(quad_of(token))*>(y), quad_of(token));
  }

  // The threads of a gate's n-tile and of its up n-tile take turns.
  template <int Unroll, class Load>
  QC_DEVICE void write_gated(TokenTurns turns, Load load) const {
    const int is_up = quad_ / quads_per_n_tile % 2;
    uint16_t* const y = plain_y_ - is_up * problem_.up_row;
#pragma unroll Unroll
    for (int token = turns.first + is_up * turns.step; token < tile_.count; token += 2 * turns.step) {
      const float4 gate = load(token, -is_up * quads_per_n_tile);
      const float4 up = load(token, (1 - is_up) * quads_per_n_tile);
      __stwb(reinterpret_cast<uint2*>(y + token * plain_stride_),
             narrow(apply_sigmoid_weighted(epilogue_.glu, gate, up)));
    }
  }

  // What the accumulators of four rows are multiplied by, and what is added to them.
  struct RowTerms {
    float4 scale;
    float4 bias;
  };

  QC_DEVICE RowTerms row_terms(const Matrix& matrix, int row) const {
    RowTerms terms{{1, 1, 1, 1}, load_quad(matrix.bias, epilogue_.bias_dtype, tile_.expert(), row)};
    QC_ROLLED
    for (int i = 0; i < 4 && has_outer_scale() && rows_ > 0; ++i) {
      terms.scale.x = Place{&matrix.w.info, tile_.expert(), row + smaller(i, rows_ - 1), 0}.outer_scale();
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
      own = row_terms(matrix_[half * problem_.up_matrix], row_ + half * problem_.up_row);
    }
    if (tile_.is_spoilt()) own.bias = of_up.bias = {NAN, NAN, NAN, NAN};
    QC_ROLLED
    for (int turn = turns.first; turn < tile_.count; turn += turns.step) {
      const int token = tile_.first + turn;
      const float4 residual = load_quad(epilogue_.residual, epilogue_.y_dtype, token, row_);
      float4 acc{};
      float4 up{};
      QC_ROLLED
      for (int half = halves - 1; half >= 0; --half) {
        up = acc;
        acc = load(turn, half * quads_per_n_tile);
      }
      if (epilogue_.token_scale != nullptr) {
        const auto [factor, least_sum] = epilogue_.token_scale[token];
        if (flag_for_redoing(problem_, token, n_tile_, rows_, least_sum, acc, problem_.gated() ? up : acc))
          continue;
        acc = acc * float4{factor, factor, factor, factor};
        up = up * float4{factor, factor, factor, factor};
      }
      acc = acc * own.scale + own.bias;
      up = up * of_up.scale + of_up.bias;
      if (epilogue_.mode == EpilogueParams::Mode::select) {
        select(token, acc);
      } else {
        store_quad(token, activate(acc, up) + residual);
      }
    }
  }

  QC_DEVICE float4 activate(float4 acc, float4 up) const {
    const Glu& glu = epilogue_.glu;
    if (glu.activation.kind == Activation::Kind::none) return acc;
    // A plain activation is a gate whose up value is 1.
    if (!problem_.gated()) up = {1, 1, 1, 1};
    if (glu.activation.kind == Activation::Kind::sigmoid_weighted)
      return apply_sigmoid_weighted(glu, acc, up);
    return apply_erf_or_relu(glu.activation.kind == Activation::Kind::gelu_erf, glu.limit, glu.shift, acc,
                             up);
  }

  QC_DEVICE void select(int token, float4 logits) const {
    const uint64_t best = best_key(epilogue_.selection.scorer(token), row_, rows_, logits);
    if (row_ % n_tile_rows == 0) epilogue_.selection.keys[int64_t{token} * problem_.n_tiles + n_tile_] = best;
  }

  QC_DEVICE bool is_vector(const Rows& rows, qc_dtype dtype) const {
    return rows_ == 4 && rows.stride % 4 == 0 &&
           (reinterpret_cast<uintptr_t>(rows.data) & (4 * float_bytes(dtype) - 1)) == 0;
  }

  QC_DEVICE uint2 narrow(float4 quad) const {
    return epilogue_.y_dtype == QC_F16 ? pack_quad<F16>(quad) : pack_quad<BF16>(quad);
  }

  // Zeros when there is no such tensor.
  QC_DEVICE float4 load_quad(const Rows& rows, qc_dtype dtype, int index, int column) const {
    if (rows.data == nullptr || rows_ <= 0) return {};
    const int64_t first = index * rows.stride + column;
    if (is_vector(rows, dtype)) {
      if (dtype == QC_F32)
        return *reinterpret_cast<const float4*>(static_cast<const float*>(rows.data) + first);
      const uint2 pairs = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(rows.data) + first);
      const auto widen = [&](uint16_t half) {
        return dtype == QC_F16 ? f16_to_float(half) : bf16_to_float(half);
      };
      return {widen(pairs.x), widen(pairs.x >> 16), widen(pairs.y), widen(pairs.y >> 16)};
    }
    return load_singly(rows.data, dtype, first, rows_);
  }

  QC_DEVICE void store_quad(int token, float4 quad) const {
    const Rows& y = matrix_->y;
    const int64_t first = token * y.stride + row_;
    if (!is_vector(y, epilogue_.y_dtype)) {
      store_singly(y.data, epilogue_.y_dtype, first, rows_, quad);
    } else if (epilogue_.y_dtype == QC_F32) {
      *reinterpret_cast<float4*>(static_cast<float*>(y.data) + first) = quad;
    } else {
      *reinterpret_cast<uint2*>(static_cast<uint16_t*>(y.data) + first) = narrow(quad);
    }
  }

  const Problem& problem_;
  const EpilogueParams& epilogue_;
  TokenTile tile_;
  int quad_;
  uint16_t* plain_y_ = nullptr;  // set when accumulators are at most gated before they are stored
  int64_t plain_stride_;         // in those 16-bit units, whatever y's dtype
  const Matrix* matrix_;
  int n_tile_;
  int row_;
  int rows_;  // that exist, of the quad's four
};

}  // namespace qc::kernels
