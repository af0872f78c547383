// Rules that both containers share.
#pragma once

#include "checkpoint/header.hpp"

namespace qc::checkpoint {

// Where a record says that its tensor's bytes are, counted from the start of the data.
struct Extent {
  uint64_t begin = 0;
  uint64_t bytes = 0;
};

enum class Gaps { allowed, refused };

// Points each tensor at its extent, refusing those that overlap or pass the end of the file.
void place_tensors(const Source& source, uint64_t data_start, std::span<const Extent> extents, Gaps gaps,
                   std::deque<Tensor>& tensors);

void refuse_repeated_names(const Source& source, const Header& header);

[[noreturn]] void refuse_tensor(const Source& source, const Tensor& tensor, const std::string& cause);

// stored_bytes(), or a refusal.
uint64_t checked_bytes(const Source& source, const Tensor& tensor);

}  // namespace qc::checkpoint
