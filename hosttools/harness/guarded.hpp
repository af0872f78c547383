// Device memory that shows when a kernel writes where it should not, or reads what it should not.
#pragma once

#include "harness/operands.hpp"

namespace qc::harness {

// Reuses memory between trials, because allocating on a GPU is slower than most of them.
class Pool {
 public:
  // With `exact` there is no reuse and no slack, so that a sanitizer sees every stray access.
  Pool(Registry registry, bool exact) : registry_(std::move(registry)), exact_(exact) {}

  // The buffer returns to the pool when its last copy is dropped.
  std::shared_ptr<const Buffer> take(Device device, uint64_t bytes);
  [[nodiscard]] bool is_for_sanitizer() const { return exact_; }
  [[nodiscard]] uint64_t guard_bytes() const { return exact_ ? 0 : 16 * QC_WORKSPACE_ALIGNMENT; }

 private:
  Registry registry_;
  bool exact_;
  std::vector<std::shared_ptr<const Buffer>> buffers_;
};

enum class Placement {
  dense,
  padded,     // gaps between rows, which keep their alignment if they had it
  misaligned  // odd gaps, and only the alignment that the API demands
};

// NaN in every float type, and -1 as an index.
inline constexpr uint8_t nan_byte = 0xFF;

// One operand, with guards before it, after it and in its gaps.
class Guarded {
 public:
  Guarded(Pool& pool, Device device, const Operand& operand, Placement placement);

  [[nodiscard]] const Tensor& view() const { return view_; }

  // Writes the guards and these dense contents, or `poison` when there are none.
  void load(std::span<const uint8_t> contents, uint8_t poison);
  // The dense contents of an output. Any other change since load() is a finding.
  host::Bytes collect(std::vector<std::string>& findings) const;

 private:
  [[nodiscard]] std::string locate(uint64_t offset) const;

  std::string name_;
  bool writable_;
  Tensor view_;
  std::shared_ptr<const Buffer> buffer_;
  std::vector<uint64_t> runs_;  // where each contiguous piece starts
  uint64_t run_bytes_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  host::Bytes image_;
};

}  // namespace qc::harness
