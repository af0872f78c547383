#include "harness/size_tables.hpp"

namespace qc::harness {

// Linear attention and the state-space layers: lengths on both sides of a chunk, and heads that fill no tile.
const std::vector<SizeTable>& sequence_tables() {
  using enum Effort;
  static const std::vector<SizeTable> tables{
      {{"B", "H", "L", "Dk", "Dv"},
       {{smoke, {1, 2, 70, 128, 72}},
        {smoke, {2, 1, 5, 33, 21}},
        {light, {0, 1, 3, 8, 8}},
        {light, {2, 2, 130, 40, 24}},
        {full, {1, 2, 20, 256, 32}},
        {full, {2, 3, 1000, 64, 128}}},
       "linear_attention"},
      {{"B", "H", "L", "Dv"},
       {{smoke, {1, 2, 70, 64}}, {smoke, {2, 1, 5, 21}}, {light, {1, 1, 0, 8}}, {full, {2, 3, 500, 72}}},
       "based_attention"},
      {{"B", "H", "L"},
       {{smoke, {1, 1, 192}}, {light, {0, 1, 64}}, {light, {1, 2, 64}}, {full, {2, 3, 512}}},
       "hedgehog_attention"},
      {{"T", "B", "slots", "Hk", "Hv", "Dk", "Dv"},
       {{smoke, {150, 4, 5, 1, 2, 128, 72}},
        {smoke, {5, 5, 4, 2, 2, 33, 21}},
        {light, {0, 2, 2, 1, 1, 8, 8}},
        {light, {90, 9, 9, 2, 6, 40, 24}},
        {full, {1000, 3, 3, 2, 4, 128, 128}}},
       "gdn_recurrence"},
      {{"B", "L", "H", "G", "P", "N"},
       {{smoke, {1, 70, 2, 1, 64, 128}},
        {smoke, {2, 5, 3, 3, 21, 33}},
        {light, {1, 0, 1, 1, 8, 8}},
        {light, {2, 130, 4, 2, 24, 40}},
        {full, {2, 1000, 6, 2, 64, 64}}},
       "ssd_prefill"},
      {{"T", "B", "slots", "n", "D", "G", "N", "chunk"},
       {{smoke, {400, 3, 4, 1, 18, 2, 16, 0}},
        {smoke, {90, 4, 20, 6, 9, 1, 5, 20}},
        {light, {0, 2, 2, 1, 1, 1, 1, 0}},
        {light, {7, 7, 6, 1, 70, 1, 16, 0}},
        {full, {600, 2, 12, 6, 64, 4, 256, 128}}},
       "selective_scan"},
      {{"B", "H", "L", "Lf", "fft_size"},
       {{smoke, {2, 3, 1024, 1024, 1024}},
        {smoke, {3, 2, 37, 20, 64}},
        {light, {0, 1, 8, 8, 8}},
        {light, {20, 2, 2, 1, 2}},
        {full, {2, 5, 4096, 4096, 8192}},
        {full, {2, 2, 40960, 300, 65536}}},
       "fft_convolution"}};
  return tables;
}

}  // namespace qc::harness
