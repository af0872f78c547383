// What the producers of prefill share, however the cache is stored. The first two warps load the keys and the
// others the values, each half of a tile's rows. A lane looks up one row at a time.
#pragma once

#include <kernels/attention/forward_layout_sm90.cuh>
#include <kernels/attention/gather_rows.cuh>

namespace qc::serving {
using namespace kernels;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class Shape>
class CacheSide {
  static constexpr int warp_rows = Shape::keys / 2;

 public:
  static constexpr int pass_rows = smaller(warp_rows, 32), passes = warp_rows / pass_rows;

  QC_DEVICE CacheSide(const AttentionProblem& problem, typename Shape::Shared& shared, int warp)
      : problem_(problem),
        shared_(shared),
        warp_(warp),
        ring_(shared_address(has_keys() ? shared.key_barriers : shared.value_barriers), Shape::stages) {}

  [[nodiscard]] QC_DEVICE bool has_keys() const { return warp_ < 2; }

  // Whatever does not change with the key is worked out here, because a producer's instructions are slow
  // beside wgmma's and delay the softmax.
  QC_DEVICE void start(const QueryTile& tile) {
    const Sequence& sequence = tile.rows.sequence;
    const bool is_paged = problem_.table.ids.present();
    head_ = cache().row(is_paged ? 0 : sequence.batch, sequence.keys.first, tile.rows.kv_head).data;
    ids_ = reinterpret_cast<const int32_t*>(problem_.table.ids.row(sequence.batch).data);
    shown_ = reinterpret_cast<const uint8_t*>(problem_.table.mask.row(sequence.batch).data);
    end_ = tile.keys.end;
  }

  // For the tile of keys from `first` on. The warp waits for the page table no sooner than in locate().
  [[nodiscard]] QC_DEVICE PageEntry look_up(int first, int pass) const {
    const PageTable& table = problem_.table;
    const int key = first + own_row(pass);
    const int entry = table.ids.present() ? table.by_rows.quotient(key) : 0;
    PageEntry found{key < end_ ? 0 : -1, key - entry * table.pages.rows};
    if (key < end_ && table.ids.present()) found.page = fresh(ids_ + entry);
    if (key < end_ && table.mask.present()) found.shown = fresh(shown_ + entry);
    return found;
  }

  // Also writes the Holes. Call it once for each pass, at most one tile ahead of the stage.
  [[nodiscard]] QC_DEVICE GatheredRows locate(int first, int pass, PageEntry entry) {
    const RowPlace place = problem_.table.place(entry, 0, 0, {});
    const char* row = head_ + uint64_t{static_cast<uint32_t>(entry.page)} * cache().strides[0] +
                      uint64_t{static_cast<uint32_t>(entry.row)} * cache().strides[1];
    const uint32_t present = __ballot_sync(~0U, place.exists());
    uint32_t absent = 0, in_bad_pages = 0;
    if (present != ~0U) {
      // The softmax hides the keys past the end anyway.
      absent = ~present & __ballot_sync(~0U, first + own_row(pass) < end_);
      in_bad_pages = __ballot_sync(~0U, place.is_bad());
      problem_.faults.check(in_bad_pages == 0, QC_FAULT_INDEX, "block_table", 0, 0);
    }
    if (has_keys() && lane_index() < pass_rows / 16) {
      Holes& holes = shared_.holes[steps_ % Shape::hole_slots];
      const int word = first_row(pass) / 16 + lane_index();
      holes.absent[word] = static_cast<uint16_t>(absent >> 16 * lane_index());
      holes.in_bad_pages[word] = static_cast<uint16_t>(in_bad_pages >> 16 * lane_index());
    }
    if (pass == passes - 1) ++steps_;
    return {row, present};
  }

  QC_DEVICE void await_stage() const { ring_.wait_empty(); }

  // The rows of that pass in the stage. Keys and values have one width.
  [[nodiscard]] QC_DEVICE typename Shape::Keys rows(int pass) const {
    const typename Shape::Keys tile{has_keys() ? shared_.keys[ring_.stage()] : shared_.values[ring_.stage()]};
    return tile.from(first_row(pass));
  }

  QC_DEVICE void publish_stage() { publish(ring_); }

 private:
  [[nodiscard]] QC_DEVICE const View& cache() const { return (has_keys() ? problem_.k : problem_.v).data; }
  [[nodiscard]] QC_DEVICE int first_row(int pass) const { return warp_ % 2 * warp_rows + pass * pass_rows; }
  [[nodiscard]] QC_DEVICE int own_row(int pass) const { return first_row(pass) + lane_index() % pass_rows; }

  const AttentionProblem& problem_;
  typename Shape::Shared& shared_;
  int warp_;
  Ring ring_;
  uint32_t steps_ = 0;  // tiles of keys so far

  // Of the sequence at hand. Unpaged rows count as one long page.
  const char* head_ = nullptr;
  const int32_t* ids_ = nullptr;
  const uint8_t* shown_ = nullptr;
  int end_ = 0;
};
#endif

}  // namespace qc::serving
