// The names and sizes of dtypes, and the names of devices.
#pragma once

#include <quixicore/quixicore.h>

#include <array>
#include <string_view>

namespace qc::registry {

struct DtypeInfo {
  const char* name;
  size_t bytes;
};

// Indexed by qc_dtype.
inline constexpr std::array<DtypeInfo, QC_E5M2 + 1> kDtypes{{{nullptr, 0},
                                                             {"bool", 1},
                                                             {"i8", 1},
                                                             {"u8", 1},
                                                             {"i16", 2},
                                                             {"u16", 2},
                                                             {"i32", 4},
                                                             {"u32", 4},
                                                             {"i64", 8},
                                                             {"u64", 8},
                                                             {"f16", 2},
                                                             {"bf16", 2},
                                                             {"f32", 4},
                                                             {"f64", 8},
                                                             {"e4m3", 1},
                                                             {"e5m2", 1}}};

constexpr const DtypeInfo& dtype_info(int64_t dtype) {
  return kDtypes[static_cast<uint64_t>(dtype) < kDtypes.size() ? static_cast<size_t>(dtype) : 0];
}

constexpr qc_dtype dtype_named(std::string_view name) {
  for (size_t dtype = 1; dtype < kDtypes.size(); ++dtype) {
    if (name == kDtypes[dtype].name) return static_cast<qc_dtype>(dtype);
  }
  return 0;
}

constexpr const char* device_type_name(int32_t type) {
  if (type == QC_CPU) return "cpu";
  return type == QC_CUDA ? "cuda" : "an unknown device";
}

}  // namespace qc::registry
