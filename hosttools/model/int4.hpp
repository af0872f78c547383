// 4-bit integers with a scale and a zero point for each group, whoever packed them.
#pragma once

#include "model/layer.hpp"

namespace qc::model {

// w[row, column] = (code - zero) * scale, of the column's group.
struct Int4 {
  const char* origin;
  int64_t rows;
  int64_t cols;  // a multiple of 32
  int64_t groups;
  int64_t group_size;                     // unless `group_index` says otherwise
  const checkpoint::Tensor* group_index;  // may be null
  std::function<float(int64_t row, int64_t group)> scale;
  std::function<float(int64_t row, int64_t group)> zero;
  std::function<void(int64_t row, uint8_t* codes)> codes;
};

// Picks the smallest format that holds every value exactly. Columns are sorted by their group.
Entry int4_entry(const Registry& registry, const Layer& layer, const Int4& weights);

// Refuses a K that no format can hold.
void require_whole_blocks(const Layer& layer, int64_t cols, int64_t block_length);

}  // namespace qc::model
