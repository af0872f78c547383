// Where a batch's sequences lie: side by side, end to end, or in pages.
#pragma once

#include <kernels/attention/stored_rows.hpp>
#include <kernels/common/batch.hpp>
#include <kernels/common/divisor.hpp>

namespace qc::kernels {

struct Pages {
  int32_t count = 0;
  int32_t rows = 1;

  Pages() = default;
  explicit Pages(Arguments& in) : count(in.extent("P")), rows(in.extent("page")) {}

  [[nodiscard]] QC_HD RowPlace of_slot(const View& slot_mapping, int64_t token, int head,
                                       const Faults& faults) const {
    const int64_t slot = slot_mapping.at<int64_t>(token);
    if (!faults.check_used(slot, int64_t{count} * rows, "slot_mapping", token))
      return {slot < 0 ? -1 : RowPlace::bad, 0, head};
    const int64_t page = slot / rows;
    return {static_cast<int32_t>(page), static_cast<int32_t>(slot - page * rows), head};
  }
};

// Past L1, which may hold what a kernel read before the previous one had ended.
template <class T>
QC_HD T fresh(const T* address) {
#ifdef __CUDA_ARCH__
  return __ldcg(address);
#else
  return *address;
#endif
}

template <class T>
QC_HD T fresh_element(const View& tensor, int row, int index) {
  return fresh(reinterpret_cast<const T*>(tensor.row(row).data) + index);
}

// Not yet checked.
struct PageEntry {
  int32_t page = -1;
  int32_t row = 0;
  uint32_t shown = 1;
};

struct PageTable {
  Pages pages;
  int32_t most_tokens = 0;  // of a sequence
  View ids;
  View mask;
  Divisor by_rows;

  PageTable() = default;
  explicit PageTable(Arguments& in)
      : pages(in),
        most_tokens(
            Arguments::checked_extent("max_pages * page", int64_t{pages.rows} * in.extent("max_pages"))),
        ids(in.view("block_table")),
        by_rows(larger(pages.rows, 1)) {}

  // For a token below most_tokens. It only loads, so a GPU thread waits for it no sooner than in place().
  [[nodiscard]] QC_HD PageEntry look_up(int batch, int token, bool wanted = true) const {
    const int entry = by_rows.quotient(token);
    PageEntry found{-1, token - entry * pages.rows};
    if (wanted) found.page = fresh_element<int32_t>(ids, batch, entry);
    if (wanted && mask.present()) found.shown = fresh_element<uint8_t>(mask, batch, entry);
    return found;
  }

  [[nodiscard]] QC_HD RowPlace place(PageEntry entry, int batch, int head, const Faults& faults) const {
    const int page = entry.shown != 0 ? larger(entry.page, -1) : -1;
    return {
        faults.check(page < pages.count, QC_FAULT_INDEX, "block_table", batch, page) ? page : RowPlace::bad,
        entry.row, head};
  }
};

}  // namespace qc::kernels
