#include <kernels/blockwise/cuda.cuh>
#include <kernels/common/hadamard.cuh>
#include <kernels/rowwise/whole_chunks.cuh>

#include "turboquant.hpp"

namespace qc::quantization::turbo {
namespace {

QC_DEVICE bool is_aligned(const char* address, int bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// The groups of a head are in neighbouring lanes.
struct LaneGroups {
  QC_DEVICE static void load(Vector row, int group, Group& values) {
    with_constant_dtype(row, [&]<qc_dtype Dtype>() {
      if (!is_aligned(row.data, 16)) return PlainGroups::load({row.data, Dtype}, group, values);
      QC_UNROLL
      for (int first = 0; first < group_length; first += chunk_length) {
        const auto chunk = WholeChunks<Dtype>::load(row, group * group_length + first);
        QC_UNROLL
        for (int i = 0; i < chunk_length; ++i) values[first + i] = chunk[i];
      }
    });
  }

  QC_DEVICE static void store(Vector row, int group, const Group& values) {
    with_constant_dtype(row, [&]<qc_dtype Dtype>() {
      using Chunks = WholeChunks<Dtype>;
      if (!is_aligned(row.data, 16)) return PlainGroups::store({row.data, Dtype}, group, values);
      QC_UNROLL
      for (int first = 0; first < group_length; first += chunk_length)
        Chunks::store(row, group * group_length + first,
                      Chunks::values([&](int i) { return values[first + i]; }));
    });
  }

  QC_DEVICE static void load_words(const char* from, int count, Words& words) {
    if (!is_aligned(from, 4)) return PlainGroups::load_words(from, count, words);
    QC_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < count) words[i] = reinterpret_cast<const uint32_t*>(from)[i];
    }
  }

  QC_DEVICE static void store_words(char* to, int count, const Words& words) {
    if (!is_aligned(to, 4)) return PlainGroups::store_words(to, count, words);
    if (count % 4 == 0 && is_aligned(to, 16)) {
      reinterpret_cast<uint4*>(to)[0] = {words[0], words[1], words[2], words[3]};
      if (count > 4) reinterpret_cast<uint4*>(to)[1] = {words[4], words[5], words[6], words[7]};
      return;
    }
    QC_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < count) reinterpret_cast<uint32_t*>(to)[i] = words[i];
    }
  }

  template <class Read>
  QC_DEVICE static void transform_between(int count, int group, Read read, Group& values) {
    read(group, values);
    hadamard_across_lanes(values, 1, count, ((1U << count) - 1) << (lane_index() & -count));
  }

 private:
  template <class Body>
  QC_DEVICE static void with_constant_dtype(Vector row, Body body) {
    if (row.dtype == QC_F32) return body.template operator()<QC_F32>();
    if (row.dtype == QC_F16) return body.template operator()<QC_F16>();
    body.template operator()<QC_BF16>();
  }
};

}  // namespace

void add_cuda_operations(Plugin& plugin) { add_operations<CudaBlockwise, LaneGroups>(plugin); }

}  // namespace qc::quantization::turbo
