// kv_cache_copy_blocks. A first job puts aside the sources that are also destinations, so that the second can
// copy all pairs at once.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::serving {
using namespace kernels;

struct PagePairs {
  int32_t count, rows, heads;
  int64_t pages, head_bytes;
  View pairs;
  View caches[2];
  int32_t* is_aside;
  char* aside;
  Faults faults;

  explicit PagePairs(Arguments& in)
      : count(in.extent("n")),
        rows(in.extent("page")),
        heads(in.extent("Hkv")),
        pages(in.integer("P")),
        head_bytes(int64_t{in.extent("W")}),
        pairs(in.view("pairs")),
        caches{in.view("k_cache"), in.view("v_cache")},
        faults(in.faults()) {
    head_bytes *= dtype_bytes(in.dtype("dtype"));
    Arguments::checked_extent("the bytes of a page", page_bytes());
    is_aside = in.workspace<int32_t>(count);
    aside = in.workspace<char>(2 * page_bytes() * count);
  }

  [[nodiscard]] QC_HD int64_t page_bytes() const { return head_bytes * heads * rows; }
  [[nodiscard]] QC_HD int cache_count() const { return caches[1].present() ? 2 : 1; }

 protected:
  struct Page {
    char* data;
    int64_t row_stride;
    int64_t head_stride;
  };

  [[nodiscard]] QC_HD int64_t source(int64_t pair) const { return pairs.at<int64_t>(pair, 0); }
  [[nodiscard]] QC_HD int64_t destination(int64_t pair) const { return pairs.at<int64_t>(pair, 1); }

  [[nodiscard]] QC_HD bool is_used(int64_t pair) const {
    return source(pair) >= 0 && faults.check_used(destination(pair), pages, "pairs", pair);
  }

  [[nodiscard]] QC_HD bool has_source(int64_t pair) const {
    return faults.check_index(source(pair), pages, "pairs", pair);
  }

  [[nodiscard]] QC_HD Page page(int side, int64_t id) const {
    const View& cache = caches[side];
    return {cache.row(id).data, rows > 1 ? cache.strides[1] : heads * head_bytes,
            heads > 1 ? cache.strides[2] : head_bytes};
  }

  [[nodiscard]] QC_HD Page page_aside(int side, int64_t pair) const {
    return {aside + (2 * pair + side) * page_bytes(), heads * head_bytes, head_bytes};
  }

  // Counted through all rows.
  [[nodiscard]] QC_HD char* head_of(Page of, int number) const {
    return of.data + number / heads * of.row_stride + number % heads * of.head_stride;
  }

  template <class ThreadGroup>
  QC_HD void copy_page(const ThreadGroup& cg, Page to, Page from) const {
    const auto is_dense = [&](Page one) {
      return one.head_stride == head_bytes && one.row_stride == heads * head_bytes;
    };
    if (is_dense(to) && is_dense(from)) return cg.copy(to.data, from.data, page_bytes());
    cg.split(rows * heads, static_cast<int>(head_bytes / 16),
             [&](const auto& part, int i) { part.copy(head_of(to, i), head_of(from, i), head_bytes); });
  }
};

// A task is a pair.
struct PutPagesAside : PagePairs {
  using PagePairs::PagePairs;

  // Few pairs have anything to copy, so thread groups are small.
  [[nodiscard]] Tasks tasks() const { return {count, 512}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t pair) const {
    const int64_t own = source(pair);
    const bool overwritten = is_used(pair) && has_source(pair) &&
                             cg.any_of(count, [&](int other) { return destination(other) == own; });
    if (cg.leads()) is_aside[pair] = overwritten ? 1 : 0;
    for (int side = 0; overwritten && side < cache_count(); ++side)
      copy_page(cg, page_aside(side, pair), page(side, own));
  }
};

// A task is a pair in one cache.
struct CopyPages : PagePairs {
  using PagePairs::PagePairs;

  [[nodiscard]] Tasks tasks() const { return {int64_t{count} * cache_count(), page_bytes() / 16}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const int side = task >= count ? 1 : 0;
    const int64_t pair = task - int64_t{side} * count;
    const bool was_put_aside = is_aside[pair] != 0;
    if (!is_used(pair)) return;
    const Page to = page(side, destination(pair));
    if (!has_source(pair)) {
      QC_ROLLED
      for (int i = 0; i < rows * heads; ++i) cg.copy(head_of(to, i), nullptr, head_bytes, invalid_byte);
      return;
    }
    copy_page(cg, to, was_put_aside ? page_aside(side, pair) : page(side, source(pair)));
  }
};

}  // namespace qc::serving
