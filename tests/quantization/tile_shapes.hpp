#pragma once

#include <cstdint>

namespace qc::test {

struct Extents {
  int32_t m, n, k;
};

// On a GPU of 132 multiprocessors these reach every tile of the int8 kernels, and each way to pair them.
// They have ragged edges, odd counts of tiles, several tiles a block, and more steps than stages.
inline constexpr Extents tile_shapes[] = {{2300, 4104, 656}, {2048, 4096, 144}, {1, 40000, 912},
                                          {20, 16000, 1552}, {40, 8001, 2064},  {64, 16600, 1296},
                                          {128, 4104, 1936}, {120, 33400, 656}, {500, 4000, 1040},
                                          {300, 2500, 1168}, {130, 1000, 2576}, {70, 2000, 2320}};

}  // namespace qc::test
