// Named arguments: sorting them into slots and checking each by itself. Shared by planning and running.
#pragma once

#include "errors.hpp"
#include "registry/operation.hpp"

namespace qc::core {

using registry::Bindings;
using registry::bit;
using registry::for_each_slot;
using registry::holds;
using registry::Mask;
using registry::Operation;
using registry::Parameter;

// Far beyond any memory, yet the size in bytes of any dtype still fits 63 bits.
inline constexpr int64_t kMostElements = int64_t{1} << 56;

// Each is of the kind its slot takes, and a tensor or weights struct is whole.
class Arguments {
 public:
  Arguments(const Operation& operation, const qc_arg* args, uint64_t count);

  [[nodiscard]] Mask given() const { return given_; }
  [[nodiscard]] Mask tensors() const { return tensors_; }  // attributes passed as tensors too
  const qc_arg& operator[](size_t slot) const { return *by_slot_[slot]; }

 private:
  Mask given_ = 0;
  Mask tensors_ = 0;
  std::array<const qc_arg*, registry::kMaxNames> by_slot_;  // only the given ones are set
};

// Checks the struct's size, the dtype, the rank and the extents.
const qc_tensor& checked_tensor(const qc_tensor* tensor, const char* name);

// False when an extent is negative, or the product of those above zero passes the limit.
bool extents_fit(std::span<const int64_t> extents, int64_t limit);

// An int, float or bool attribute, checked against its limits and in the attribute's own kind.
qc_arg read_number(const Parameter& parameter, const qc_arg& arg);

bool same_value(const qc_arg& a, const qc_arg& b);
std::string show_value(const qc_arg& arg);

inline bool same_device(qc_device a, qc_device b) { return a.type == b.type && a.ordinal == b.ordinal; }
std::string show_device(qc_device device);

// Throws when the rule is broken. Returns false when its names are not all known yet.
bool check_rule(const Operation& operation, const registry::Rule& rule, const Bindings& bindings);

}  // namespace qc::core
