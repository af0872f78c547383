// A warp brings head vectors into a 16-bit tile. Eight lanes take a row, 8 values each at a time.
//
// Aligned plain rows go by cp.async, which the caller commits and waits for. Others are decoded on the way.
// Hidden rows, and columns past the head's end, become zeros.
#pragma once

#include <kernels/attention/stored_rows.hpp>
#include <quixicore/sdk/cuda/cache_hints.cuh>
#include <quixicore/sdk/cuda/floats.cuh>
#include <quixicore/sdk/cuda/tiles.cuh>

namespace qc::kernels {

// Each of these fetches 8 values, and decodes them once all fetches have started.
template <class T>
struct F32Chunk {
  float4 halves[2] = {};

  QC_DEVICE void fetch(const StoredRows& rows, RowPlace place, int column) {
    const auto* from = reinterpret_cast<const float4*>(rows.row(place).data) + column / 4;
    halves[0] = from[0];
    halves[1] = from[1];
  }

  [[nodiscard]] QC_DEVICE uint32_t decode(int pair, int /*column*/) const {
    const float4& four = halves[pair / 2];
    return pair % 2 == 0 ? T::pack(four.x, four.y) : T::pack(four.z, four.w);
  }
};

template <class T>
struct Fp8Chunk {
  uint2 codes{};

  QC_DEVICE void fetch(const StoredRows& rows, RowPlace place, int column) {
    codes = *reinterpret_cast<const uint2*>(rows.row(place).data + column);
  }

  [[nodiscard]] QC_DEVICE uint32_t halves(int pair) const {
    return e4m3_pair_to_f16(pair < 2 ? codes.x : codes.y, pair % 2);
  }

  [[nodiscard]] QC_DEVICE uint32_t scaled(int pair, float scale) const {
    return T::pack(half_of<F16>(halves(pair), 0) * scale, half_of<F16>(halves(pair), 1) * scale);
  }

  [[nodiscard]] QC_DEVICE uint32_t decode(int pair, int /*column*/) const {
    return T::dtype == QC_F16 ? halves(pair) : scaled(pair, 1);
  }
};

template <class T>
struct Ue8m0Chunk {
  uint4 words{};  // two of codes and their exponent, or the rotary values

  QC_DEVICE void fetch(const StoredRows& rows, RowPlace place, int column) {
    const char* row = rows.row(place).data;
    if (column >= ue8m0_codes) {
      words = *reinterpret_cast<const uint4*>(row + 2 * column - ue8m0_codes);
    } else {
      const uint2 codes = *reinterpret_cast<const uint2*>(row + column);
      words = {codes.x, codes.y, rows.exponent(place, column / ue8m0_group), 0};
    }
  }

  [[nodiscard]] QC_DEVICE uint32_t decode(int pair, int column) const {
    if (column < ue8m0_codes)
      return Fp8Chunk<T>{{words.x, words.y}}.scaled(pair, e8m0_gguf_to_float(words.z));
    return pair == 0 ? words.x : pair == 1 ? words.y : pair == 2 ? words.z : words.w;
  }
};

// Of a block with an f16 scale and then codes of 8 bits, or of 4 bits in two runs.
template <class T, class F>
struct BlockChunk {
  uint32_t words[2] = {};
  uint16_t last = 0, scale = 0;
  bool straddles = false;

  // Blocks are aligned to 2 bytes only. These three loads cover the 8 bytes and stay inside the block.
  QC_DEVICE void fetch(const StoredRows& rows, RowPlace place, int column) {
    const char* block = rows.row(place).data + column / F::block_length * F::block_bytes;
    const char* codes = block + 2 + column % (F::block_bytes - 2);
    straddles = (reinterpret_cast<uintptr_t>(codes) & 2) != 0;
    const auto* aligned = reinterpret_cast<const uint32_t*>(codes - (straddles ? 2 : 0));
    words[0] = aligned[0];
    words[1] = aligned[1];
    last = *reinterpret_cast<const uint16_t*>(codes + 6);
    scale = *reinterpret_cast<const uint16_t*>(block);
  }

  [[nodiscard]] QC_DEVICE uint32_t decode(int pair, int column) const {
    const float2 exact = values(pair, column);
    return T::pack(exact.x, exact.y);
  }

  // What decode() loses by rounding.
  [[nodiscard]] QC_DEVICE uint32_t remainder(int pair, int column) const {
    const float2 exact = values(pair, column);
    const uint32_t rounded = T::pack(exact.x, exact.y);
    return T::pack(exact.x - half_of<T>(rounded, 0), exact.y - half_of<T>(rounded, 1));
  }

  [[nodiscard]] QC_DEVICE float2 values(int pair, int column) const {
    const uint32_t word =
        __byte_perm(words[pair / 2], pair < 2 ? words[1] : last, straddles ? 0x5432 : 0x3210);
    const float step = f16_to_float(scale);
    if constexpr (std::is_same_v<typename F::Element, E4M3>) {
      const uint32_t halves = e4m3_pair_to_f16(word, pair % 2);
      return {half_of<F16>(halves, 0) * step, half_of<F16>(halves, 1) * step};
    } else {
      const uint32_t codes =
          F::Codes::bits == 8 ? word ^ 0x80808080U : word >> (column & 16) / 4 & 0x0F0F0F0FU;
      // A code in the second byte of this float adds itself to 2^15. Both products below are exact.
      const auto value = [&](int byte) {
        return fmaf(float_from_bits(__byte_perm(codes, 0x47000000, 0x7404 | byte << 4)), step,
                    -(0x1p15F + F::Element::zero) * step);
      };
      return {value(pair % 2 * 2), value(pair % 2 * 2 + 1)};
    }
  }
};

template <class T, int Rows, int Width, class Tile = SharedTile<Width>>
class RowLoader {
  static constexpr int own_rows = Rows / 4;
  static constexpr int own_columns = ceil_div(Width, 64);

 public:
  // Every lane calls place_of(row), which may shuffle.
  template <class PlaceOf>
  QC_DEVICE explicit RowLoader(PlaceOf place_of) {
    QC_UNROLL
    for (int i = 0; i < own_rows; ++i) places_[i] = place_of(row(i));
  }

  // Plain says that the rows are aligned, and as wide as the tile.
  template <bool Plain = false>
  QC_DEVICE void load_plain(Tile tile, const StoredRows& rows) const {
    Plain || rows.aligned ? copy<Plain>(tile, rows) : load_values<false>(tile, rows);
  }

  // The same for rows that may be f32.
  QC_DEVICE void load_rounded(Tile tile, const StoredRows& rows) const {
    rows.aligned&& rows.data.dtype == QC_F32 ? decode<F32Chunk<T>>(tile, rows) : load_plain(tile, rows);
  }

  // As load_plain, for `count` neighbouring tokens.
  template <bool Plain = false>
  QC_DEVICE static void load_run(Tile tile, const StoredRows& rows, RowPlace first, int count) {
    if (!Plain && !rows.aligned) {
      return RowLoader([&](int row) -> RowPlace {
               return {row < count ? first.outer : -1, first.inner + row, first.head};
             })
          .template load_values<false>(tile, rows);
    }
    const char* from = rows.row({first.outer, first.inner + row(0), first.head}).data;
    QC_UNROLL
    for (int i = 0; i < own_rows; ++i, from += 4 * rows.data.strides[1])
      copy_row<Plain>(tile, i, from, rows.length, row(i) < count);
  }

  template <bool Plain = false>
  QC_DEVICE void copy(Tile tile, const StoredRows& rows) const {
    QC_UNROLL
    for (int i = 0; i < own_rows; ++i)
      copy_row<Plain>(tile, i, rows.row(places_[i]).data, rows.length, places_[i].exists());
  }

  // Any format of an ordinary cache. What a packed value loses by rounding goes `remainders` bytes further
  // on, unless that is 0.
  QC_DEVICE void load(Tile tile, const StoredRows& rows, int remainders) const {
    if (!rows.aligned) return load_values<true>(tile, rows, remainders);
    if (rows.format == KvFormat::plain) return copy(tile, rows);
    if (rows.format == KvFormat::fp8) return decode<Fp8Chunk<T>>(tile, rows);
    with_description(rows.format, [&]<class F>(F) { decode<BlockChunk<T, F>>(tile, rows, remainders); });
  }

  // Any format of a latent cache.
  template <bool Plain>
  QC_DEVICE void load_latent(Tile tile, const StoredRows& rows) const {
    if constexpr (Plain) {
      copy<true>(tile, rows);
    } else if (!rows.aligned) {
      load_values<true>(tile, rows);
    } else if (rows.format == KvFormat::plain) {
      copy(tile, rows);
    } else {
      rows.format == KvFormat::fp8 ? decode<Fp8Chunk<T>>(tile, rows) : decode<Ue8m0Chunk<T>>(tile, rows);
    }
  }

 private:
  QC_DEVICE static int row(int i) { return lane_index() / 8 + 4 * i; }
  QC_DEVICE static int column(int j) { return lane_index() % 8 * chunk_length + 64 * j; }

  template <class Body>
  QC_DEVICE static void for_each_chunk(int first_row, int rows, Body body) {
    QC_UNROLL
    for (int i = first_row; i < first_row + rows; ++i) {
      QC_UNROLL
      for (int j = 0; j < own_columns; ++j) {
        if (Width % 64 == 0 || column(j) < Width) body(i, j);
      }
    }
  }

  [[nodiscard]] QC_DEVICE bool has(const StoredRows& rows, int i, int j) const {
    return places_[i].exists() && column(j) < rows.length;
  }

  template <bool Plain>
  QC_DEVICE static void copy_row(Tile tile, int i, const char* from, int length, bool exists) {
    for_each_chunk(i, 1, [&](int /*row*/, int j) {
      copy_async(shared_address(tile.at(row(i), column(j))), from + 2 * column(0) + 128 * j,
                 exists && (Plain || column(j) < length));
    });
  }

  template <class Chunk>
  QC_DEVICE void decode(Tile tile, const StoredRows& rows, int remainders = 0) const {
    constexpr int batch = clamped(8 / own_columns, 1, +own_rows);
    QC_UNROLL
    for (int first = 0; first < own_rows; first += batch) {
      Chunk chunks[batch][own_columns];
      for_each_chunk(first, batch, [&](int i, int j) {
        if (has(rows, i, j)) chunks[i - first][j].fetch(rows, places_[i], column(j));
      });
      for_each_chunk(first, batch, [&](int i, int j) {
        const Chunk& chunk = chunks[i - first][j];
        const auto store = [&](int offset, auto pair) {
          *reinterpret_cast<uint4*>(tile.at(row(i), column(j)) + offset) = {pair(0), pair(1), pair(2),
                                                                            pair(3)};
        };
        store(0, [&](int pair) { return chunk.decode(pair, column(j)); });
        if constexpr (requires { chunk.remainder(0, 0); }) {
          if (remainders != 0) store(remainders, [&](int pair) { return chunk.remainder(pair, column(j)); });
        }
      });
    }
  }

  template <bool Decodes>
  QC_DEVICE void load_values(Tile tile, const StoredRows& rows, int remainders = 0) const {
    QC_UNROLL
    for (int i = 0; i < own_rows; ++i) load_one_by_one<Decodes>(tile, row(i), rows, places_[i], remainders);
  }

  // For views that are not aligned.
  template <bool Decodes>
  __device__ __noinline__ static void load_one_by_one(Tile tile, int to_row, const StoredRows& rows,
                                                      RowPlace place, int remainders) {
    QC_ROLLED
    for (int at = lane_index() % 8; at < Width; at += 8) {
      float value = 0;
      if (place.exists() && at < rows.length)
        value = Decodes ? rows.value(place, at) : rows.row(place).get(at);
      uint8_t* to = tile.at(to_row, at);
      store_float(to, T::dtype, 0, value);
      if (remainders != 0) store_float(to + remainders, T::dtype, 0, value - load_float(to, T::dtype, 0));
    }
  }

  RowPlace places_[own_rows];
};

// Writes one of a lane's two rows of accumulators, times a factor, to the first `length` values of a row of
// T. Plain says that the row is aligned, and as wide as the accumulators.
template <class T, bool Plain = false, int Count>
QC_DEVICE void store_acc(char* row, int length, const float (&acc)[Count], int half, float factor) {
  auto* to = reinterpret_cast<uint16_t*>(row) + acc_column(0);
  const int left = length - acc_column(0);
  const auto for_each_pair = [&](auto store) {
    QC_UNROLL
    for (int e = 2 * half; e < Count; e += 4) store(e / 4 * 8, T::pack(acc[e] * factor, acc[e + 1] * factor));
  };
  if (Plain || (reinterpret_cast<uintptr_t>(row) % 4 == 0 && length % 2 == 0)) {
    return for_each_pair([&](int column, uint32_t pair) {
      if (Plain || column < left) *reinterpret_cast<uint32_t*>(to + column) = pair;
    });
  }
  for_each_pair([&](int column, uint32_t pair) {
    if (column < left) to[column] = static_cast<uint16_t>(pair);
    if (column + 1 < left) to[column + 1] = static_cast<uint16_t>(pair >> 16);
  });
}

// The same for a row of any float dtype.
template <bool Plain, int Count>
QC_DEVICE void store_acc_as_any(Vector row, int length, const float (&acc)[Count], int half, float factor) {
  if (row.dtype == QC_F16) return store_acc<F16, Plain>(row.data, length, acc, half, factor);
  if (row.dtype == QC_BF16) return store_acc<BF16, Plain>(row.data, length, acc, half, factor);
  QC_UNROLL
  for (int i = 0; i < Count / 2; ++i) {
    const int e = i / 2 * 4 + 2 * half + i % 2;
    if (Plain || acc_column(e) < length) reinterpret_cast<float*>(row.data)[acc_column(e)] = acc[e] * factor;
  }
}

}  // namespace qc::kernels
