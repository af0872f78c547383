// Grouped products whose experts are plain tensors, and in no registered format: dense, fp8, WNA16 and NVFP4.
#pragma once

#include <kernels/common/activation_names.hpp>

#include "nvfp4_activations.hpp"

namespace qc::moe {

enum class ExpertLayout { dense, dense_swiglu, fp8, wna16, nvfp4 };

// Neighbouring rows of one expert.
struct RowTile {
  int expert = 0, first = 0, count = 0;
  int place = 0;  // of the first among its expert's
};

// Both operands come as octets: 8 neighbouring values of a row, with zeros past its end.
template <ExpertLayout Layout>
struct GroupedProduct {
  using enum ExpertLayout;
  static constexpr bool is_dense = Layout == dense || Layout == dense_swiglu;
  static constexpr int tile_rows = 64;
  using Octet = Floats<chunk_length>;

  qc_dtype dtype;
  Batch rows;  // all of them; for NVFP4, by expert
  int32_t columns, depth;
  int32_t block = 1, bits = 8, group_size = 1;
  bool is_gated = Layout == dense_swiglu;
  bool is_aligned = false;  // xs, and dense weights
  Glu glu;
  View xs, w, y, block_expert, bias, scale, zero, alpha;
  SwizzledScales xs_scales{};
  Faults faults;

  explicit GroupedProduct(Arguments& in)
      : dtype(in.dtype("dtype")),
        rows{in.extent("E"), in.extent("C"), {}},
        columns(in.extent("N")),
        depth(Layout == nvfp4 ? Arguments::checked_extent("16 * G", nvfp4_group * in.integer("G"))
                              : in.extent("K")),
        glu{Activation::swish()},
        xs(in.rows("xs")),
        w(is_dense ? in.rows("w") : in.view("w")),
        y(in.view("y")),
        bias(in.view("bias")),
        faults(in.faults()) {
    is_aligned = in.has_whole_chunks();
    if constexpr (!is_dense) {
      scale = in.view("scale");
      const std::string_view mode = in.word("mode");
      const float slope = in.real("glu_alpha");
      glu = glu_named(mode, slope, in.real("limit"));
      is_gated = mode != "none";
    }
    if constexpr (Layout == wna16) {
      bits = in.extent("bits");
      group_size = in.extent("group_size");
      zero = in.view("zero");
    }
    if constexpr (Layout == nvfp4) {
      rows.offsets = in.view("offsets");
      xs_scales = SwizzledScales(in, depth);
      alpha = in.view("alpha");
    } else {
      block = in.extent("block");
      block_expert = in.view("block_expert");
    }
  }

  [[nodiscard]] QC_HD int outputs() const { return is_gated ? columns / 2 : columns; }

  [[nodiscard]] int64_t tiles() const {
    return Layout == nvfp4 ? rows.parts(1, tile_rows)
                           : int64_t{ceil_div(rows.tokens, block)} * ceil_div(block, tile_rows);
  }

  // It may be empty. Rows that have no product get mark(row, value) instead. On a GPU a whole warp calls
  // this.
  template <class Mark>
  [[nodiscard]] QC_HD RowTile tile(int number, Mark mark) const {
    RowTile found;
    bool is_sound = true;
    if constexpr (Layout == nvfp4) {
      const CheckedBatch experts(rows, faults, "offsets");
      experts.for_each_stray(number, rows.parts(1, tile_rows),
                             [&](int row) { mark(row, experts.stray_value()); });
      const SequencePart part = experts.part(number, 1, tile_rows);
      const TokenRun run = experts.run(part.batch);
      if (part.index < 0) return {};
      const int place = part.index * tile_rows;
      found = {part.batch, run.first + place, clamped(run.count - place, 0, +tile_rows), place};
      is_sound = xs_scales.holds(part.batch, run.count, faults);
    } else {
      const TokenPart at(number, ceil_div(block, tile_rows));
      const int expert = block_expert.at<int32_t>(at.token);
      if (expert < 0) return {};
      const int first = static_cast<int>(at.token) * block + at.part * tile_rows;
      found = {expert, first,
               clamped(smaller(rows.tokens - first, block - at.part * tile_rows), 0, +tile_rows)};
      is_sound = faults.check_index(expert, rows.count, "block_expert", at.token);
    }
    if (is_sound) return found;
    QC_ROLLED
    for (int row = 0; row < found.count; ++row) mark(found.first + row, NAN);
    return {};
  }

  [[nodiscard]] QC_HD Octet activations(const RowTile& tile, int row, int k) const {
    if (Layout != nvfp4) return floats(xs.row(tile.first + row), k);
    return e2m1(xs.row(tile.first + row).data, k,
                xs_scales.at(tile.expert, tile.place + row, k / nvfp4_group));
  }

  [[nodiscard]] QC_HD Octet weights(int expert, int n, int k) const {
    const Vector row = w.row(expert, n);
    if (is_dense) return floats(row, k);
    if (Layout == nvfp4) return e2m1(row.data, k, scale.at<uint8_t>(expert, n, k / nvfp4_group));
    const auto* bytes = reinterpret_cast<const uint8_t*>(row.data) + k / 8 * bits;
    if (Layout == fp8) return octet([&](int i) { return k + i < depth ? E4M3::value(bytes[i]) : 0; });
    const int group = k / group_size;
    int middle = 1 << (bits - 1);
    if (zero.present())
      middle = bits == 8 ? zero.at<uint8_t>(expert, n, group)
                         : zero.at<uint8_t>(expert, n / 2, group) >> n % 2 * 4 & 15;
    const float step = scale.row(expert, n).get(group);
    return octet(
        [&](int i) { return static_cast<float>((bits == 8 ? bytes[i] : nibble(bytes, i)) - middle) * step; });
  }

  // `up` is the sum of the column outputs() further on, if the product is gated.
  QC_HD void finish(const RowTile& tile, int row, int n, float sum, float up) const {
    const auto whole = [&](float own, int column) {
      if (Layout == fp8 || Layout == nvfp4) {
        const float by = Layout == fp8 ? scale.at<float>(tile.expert, column) : alpha.at<float>(tile.expert);
        own *= faults.scale_or_nan(by, Layout == fp8 ? "scale" : "alpha", tile.expert);
      }
      return bias.present() ? own + bias.row(tile.expert).get(column) : own;
    };
    y.row(tile.first + row).put(n, is_gated ? glu(whole(sum, n), whole(up, outputs() + n)) : whole(sum, n));
  }

 private:
  template <class Value>
  QC_HD static Octet octet(Value value) {
    Octet all;
    QC_UNROLL
    for (int i = 0; i < chunk_length; ++i) all.of[i] = value(i);
    return all;
  }

  QC_HD static int nibble(const uint8_t* bytes, int i) { return bytes[i / 2] >> i % 2 * 4 & 15; }

  [[nodiscard]] QC_HD Octet floats(Vector row, int k) const {
    return octet([&](int i) { return k + i < depth ? row.get(k + i) : 0; });
  }

  QC_HD static Octet e2m1(const char* row, int k, uint8_t scale_code) {
    const float step = E4M3::value(scale_code);
    return octet(
        [&](int i) { return E2M1::value(nibble(reinterpret_cast<const uint8_t*>(row) + k / 2, i)) * step; });
  }
};

template <template <ExpertLayout> class Grouped>
void add_grouped_products(Plugin& plugin, int32_t device) {
  using enum ExpertLayout;
  plugin.add<Grouped<dense>>("grouped_gemm", device);
  plugin.add<Grouped<dense_swiglu>>("moe_grouped_gemm_swiglu", device);
  plugin.add<Grouped<fp8>>("moe_grouped_gemm_fp8", device);
  plugin.add<Grouped<wna16>>("moe_grouped_gemm_wna16", device);
  plugin.add<Grouped<nvfp4>>("moe_grouped_gemm_nvfp4", device);
}

void add_cpu_products(Plugin& plugin);
void add_cuda_products(Plugin& plugin);

}  // namespace qc::moe
