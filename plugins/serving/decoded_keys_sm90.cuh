// An 8- or 4-bit cache for Hopper's forward kernel.
//
//   global -cp.async-> a warp's two buffers of bytes -decode-> the stage, in 16 bits
//
// A score is an exponent, so rounding a packed key would show. Its error goes to a second tile, whose product
// the consumers subtract.
#pragma once

#include "cache_side_sm90.cuh"
#include "coded_run.cuh"

namespace qc::serving {

// Decoding is the slowest part, so as many consumers share it as the registers allow.
constexpr ForwardConfig decoded_config(int width, bool packed, int buffer_bytes) {
  const bool is_wide = width > 128;
  return {.keys = is_wide ? 32 : 64,
          .stages = is_wide && packed ? 2 : 3,
          .consumers = is_wide ? 2 : 3,
          .producer_registers = width == 128 ? 56 : 72,
          .loaded_columns = is_wide || !packed ? 0 : smaller(width, 96),
          .overlaps = is_wide,
          .takes_turns = is_wide || packed,
          .has_remainders = packed,
          .scratch_bytes = 2 * buffer_bytes};
}

// One kernel takes all the packed formats, and another fp8.
template <int Width, bool Packed>
struct DecodedKeys {
  using Run = CodedRun<Width>;
  static constexpr int key_width = Width, value_width = Width;
  static constexpr ForwardConfig config = decoded_config(Width, Packed, Run::buffer_bytes);
  static constexpr bool is_plain = false, is_cached = true;
  static constexpr int arrivals = 2 * releasing_lanes;

  DecodedKeys(int32_t /*gpu*/, const AttentionProblem& /*problem*/) {}

  static bool serves(const AttentionProblem& problem) {
    if (Packed && problem.k.length != Width) return false;
    int64_t offsets = 0;
    for (const View& rows : {problem.k.data, problem.v.data})
      offsets |= reinterpret_cast<int64_t>(rows.data) | rows.strides[0] | rows.strides[1] | rows.strides[2];
    return offsets % Run::piece_bytes == 0;
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  template <class T, class Shape>
  class Loader {
    using Side = CacheSide<Shape>;
    static_assert(Shape::keys / 2 * Width == 32 * Run::length, "each lane must have one run");

   public:
    QC_DEVICE Loader(const AttentionProblem& problem, const DecodedKeys& /*source*/,
                     typename Shape::Shared& shared, int warp)
        : problem_(problem),
          side_(problem, shared, warp),
          buffers_(reinterpret_cast<uint8_t*>(&shared + 1) + warp * Shape::scratch_bytes) {}

    // While one tile is decoded, the next is fetched and the one after it is looked up.
    QC_DEVICE void operator()(const QueryTile& tile) {
      using enum KvFormat;
      side_.start(tile);
      PageEntry entry = side_.look_up(tile.keys.begin, 0);
      QC_ROLLED
      for (int next = tile.keys.begin, turn = 0; next - Shape::keys < tile.keys.end;
           next += Shape::keys, ++turn) {
        if (next < tile.keys.end) {
          const GatheredRows rows = side_.locate(next, 0, entry);
          if constexpr (Packed) {
            problem_.k.format == q4_0 ? fetch<q4_0>(rows, buffer(turn)) : fetch<q8_0>(rows, buffer(turn));
          } else {
            fetch<fp8>(rows, buffer(turn));
          }
          entry = side_.look_up(next + Shape::keys, 0);
        }
        commit_copies();
        if (turn == 0) continue;
        side_.await_stage();
        wait_for_copies<1>();
        __syncwarp();
        if constexpr (Packed) {
          const KvFormat format = problem_.k.format;
          format == q8_0   ? decode<q8_0>(buffer(turn - 1))
          : format == q4_0 ? decode<q4_0>(buffer(turn - 1))
                           : decode<fp8_e4m3>(buffer(turn - 1));
        } else {
          decode<fp8>(buffer(turn - 1));
        }
        side_.publish_stage();
      }
    }

   private:
    [[nodiscard]] QC_DEVICE uint8_t* buffer(int turn) const {
      return buffers_ + (turn & 1) * Run::buffer_bytes;
    }

    // Lane i has row i % pass_rows, and gets run i / pass_rows of it. fp8_e4m3 has the sizes of q8_0.
    template <KvFormat Format>
    QC_DEVICE void fetch(GatheredRows rows, uint8_t* to) const {
      constexpr int run_bytes = Run::length / kv_block_length * CodedBlock<Format>::bytes;
      constexpr int sweep = 8 * Run::piece_bytes, swept_bytes = run_bytes / sweep * sweep;
      const int start = lane_index() / Side::pass_rows * run_bytes, own = lane_index() % 8 * Run::piece_bytes;
      const uint32_t of_group = shared_address(to) + lane_index() / 8 * 8 * Run::stride;
      rows.own += start;
      rows.for_each([&](int i, const char* from, bool is_present) {
        QC_UNROLL
        for (int at = 0; at < swept_bytes; at += sweep) {
          // Packed rows fill the tile.
          const bool is_inside = Format != KvFormat::fp8 || start + own + at < problem_.k.length;
          copy_piece<Run::piece_bytes>(of_group + own + i * Run::stride + at, from + own + at,
                                       is_present && is_inside);
        }
      });
      // The scales leave one piece over.
      if (swept_bytes < run_bytes) {
        copy_piece<Run::piece_bytes>(shared_address(to) + lane_index() * Run::stride + swept_bytes,
                                     rows.own + swept_bytes, (rows.present >> lane_index() & 1) != 0);
      }
    }

    template <KvFormat Format>
    QC_DEVICE void decode(const uint8_t* buffer) const {
      const typename Shape::Keys run{side_.rows(0).at(0, lane_index() / Side::pass_rows * Run::length)};
      const uint8_t* bytes = buffer + lane_index() * Run::stride;
      const int row = lane_index() % Side::pass_rows;
      if (Packed && side_.has_keys()) return decode_run<T, Format, true>(bytes, run, row);
      decode_run<T, Format, false>(bytes, run, row);
    }

    const AttentionProblem& problem_;
    Side side_;
    uint8_t* buffers_;
  };
#endif
};

}  // namespace qc::serving
