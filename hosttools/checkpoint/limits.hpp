// What a checkpoint may hold. Together these keep a refusal within a second and 100 MB; change
// docs/checkpoints.md with them.
#pragma once

#include <cstdint>

namespace qc::checkpoint::limits {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;

inline constexpr uint64_t kFiles = 4096;
inline constexpr uint64_t kTensors = 262144;
inline constexpr uint64_t kMetadataKeys = 131072;
inline constexpr uint64_t kNesting = 8;

inline constexpr uint64_t kGgufHeaderBytes = 48 * kMiB;  // Of all parts together.
inline constexpr uint64_t kGgufTensors = 65536;
inline constexpr uint64_t kGgufKeys = 65536;
inline constexpr uint64_t kGgufKeyBytes = 65535;
inline constexpr uint64_t kGgufNameBytes = 256;
inline constexpr uint64_t kGgufRank = 4;

inline constexpr uint64_t kSafetensorsHeaderBytes = 32 * kMiB;
inline constexpr uint64_t kShardHeaderBytes = 40 * kMiB;  // Of all shards together.
inline constexpr uint64_t kSafetensorsRank = 8;
inline constexpr uint64_t kIndexBytes = 24 * kMiB;
inline constexpr uint64_t kJsonStringBytes = 4 * kMiB;

// JSON that is passed over takes as long to parse as any other. A header has both allowances.
inline constexpr uint64_t kUnknownValuesPerHeader = 64;
inline constexpr uint64_t kUnknownValuesPerTensor = 4;
inline constexpr uint64_t kUnknownValuesPerIndex = 65536;

}  // namespace qc::checkpoint::limits
