#include "harness/size_tables.hpp"

namespace qc::harness {

// Extents are rounded up to whole blocks, so a K of 1 is one block. The sizes aim at the seams: a tile
// and one more, fewer steps than pipeline stages, and the odd extents of real models.
const std::vector<SizeTable>& quantization_tables() {
  using enum Effort;
  static const std::vector<SizeTable> tables{
      {{"M", "N", "K"},
       {{smoke, {1, 33, 544}},    {smoke, {9, 15, 2336}},  {smoke, {65, 96, 1}},    {light, {0, 33, 544}},
        {light, {5, 0, 544}},     {light, {1, 1, 1}},      {light, {1, 96, 10944}}, {light, {2, 15, 7392}},
        {light, {7, 5472, 1}},    {light, {8, 33, 10944}}, {light, {16, 96, 544}},  {light, {17, 15, 7392}},
        {light, {129, 1, 10944}}, {light, {300, 33, 1}},   {full, {1, 9000, 544}},  {full, {9, 600, 7392}},
        {full, {16, 5472, 544}},  {full, {33, 9000, 1}},   {full, {64, 96, 7392}},  {full, {300, 272, 544}}}},
      {{"M", "I", "K"},
       {{smoke, {3, 128, 544}}, {smoke, {33, 72, 1}}, {light, {16, 15, 2336}}, {full, {129, 320, 544}}}},
      {{"M", "N0", "N1", "N2", "K"},
       {{smoke, {3, 96, 33, 15, 544}}, {light, {17, 1, 130, 64, 2336}}, {full, {129, 320, 64, 72, 544}}}},
      {{"M", "N", "K", "top_k"},
       {{smoke, {3, 333, 544, 1}},
        {smoke, {17, 96, 1, 5}},
        {full, {1, 5472, 1, 40}},
        {full, {65, 600, 1, 1}}}},
      {{"C", "E", "N", "K", "block"},
       {{smoke, {70, 3, 33, 544, 32}}, {light, {23, 4, 96, 2336, 8}}, {full, {300, 2, 272, 1, 128}}}},
      {{"C", "E", "I", "K", "block"},
       {{smoke, {70, 3, 64, 544, 32}}, {light, {37, 4, 72, 1, 16}}, {full, {300, 2, 128, 544, 64}}}},
      {{"T", "D", "group_size"},
       {{smoke, {3, 384, 128}},
        {smoke, {37, 100, 20}},
        {smoke, {2, 4104, 8}},
        {light, {1, 1, 1}},
        {light, {130, 64, 32}},
        {light, {5, 2048, 2048}},
        {light, {2, 16640, 128}},
        {full, {3, 40000, 20000}},
        {full, {1100, 1152, 64}}}},
      {{"T", "N", "K"},
       {{smoke, {7, 33, 544}}, {light, {0, 33, 544}}, {light, {3, 1, 1}}, {full, {300, 96, 2336}}}},
      {{"N", "K", "C"}, {{smoke, {33, 544, 24}}, {light, {0, 544, 8}}, {light, {1, 1, 8}}}, "recode"},
      {{"E", "N", "K"},
       {{smoke, {1, 33, 544}},
        {light, {1, 0, 544}},
        {light, {1, 1, 1}},
        {light, {3, 15, 544}},
        {full, {1, 3, 10944}},
        {full, {2, 321, 1}}}},
      {{"E", "R", "N", "K"},
       {{smoke, {1, 33, 33, 544}},
        {light, {1, 0, 0, 544}},
        {light, {1, 1, 1, 1}},
        {light, {3, 15, 15, 7392}},
        {full, {1, 96, 96, 10944}},
        {full, {2, 5472, 5472, 1}}}},
      {{"T", "P", "page", "Hkv", "D", "C", "key_bits", "value_bits", "format_version"},
       {{smoke, {5, 3, 4, 2, 64, 8, 3, 5, 2}},
        {smoke, {9, 7, 1, 3, 128, 4, 8, 2, 1}},
        {light, {3, 2, 16, 1, 256, 256, 8, 8, 2}},
        {light, {0, 2, 16, 1, 64, 16, 4, 4, 2}},
        {full, {130, 9, 16, 4, 128, 128, 7, 6, 2}}}}};
  return tables;
}

}  // namespace qc::harness
