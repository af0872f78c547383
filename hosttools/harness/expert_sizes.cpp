#include "harness/size_tables.hpp"

namespace qc::harness {

// Idle experts, blocks that a tile does not divide, and more assignments than a grid's short axes hold.
const std::vector<SizeTable>& expert_tables() {
  using enum Effort;
  static const std::vector<Sizes> dense{{smoke, {70, 3, 130, 200, 32}}, {smoke, {150, 2, 34, 77, 100}},
                                        {light, {0, 1, 2, 8, 1}},       {light, {1, 1, 2, 1, 1}},
                                        {full, {17, 9, 256, 64, 16}},   {full, {64, 1, 128, 128, 64}},
                                        {full, {300, 4, 272, 544, 128}}};
  static const std::vector<std::string> grouped{"C", "E", "N", "K", "block"};
  static const std::vector<SizeTable> tables{
      {{"T", "E", "k", "groups", "top_groups", "shared"},
       {{smoke, {5, 8, 2, 1, 1, 0}},
        {smoke, {9, 256, 8, 8, 4, 2}},
        {light, {0, 1, 1, 1, 1, 0}},
        {light, {3, 45, 16, 3, 2, 1}},
        {full, {300, 1024, 16, 1, 1, 0}}}},
      {{"T", "k", "E", "block"},
       {{smoke, {5, 2, 20, 4}},
        {smoke, {700, 3, 7, 32}},
        {light, {0, 1, 2, 8}},
        {light, {9, 1, 3, 1}},
        {full, {8192, 8, 128, 64}}},
       "moe_align"},
      {{"T", "k", "E", "L", "block"},
       {{smoke, {50, 2, 5, 6, 4}}, {light, {0, 1, 2, 1, 8}}, {full, {2000, 4, 64, 9, 32}}}},
      {{"T", "C", "K", "k"},
       {{smoke, {5, 19, 2104, 2}}, {light, {0, 3, 8, 1}}, {light, {3, 9, 7, 3}}},
       "moe_gather"},
      {{"T", "k", "C", "N", "E"},
       {{smoke, {5, 2, 19, 2104, 6}}, {light, {0, 1, 3, 8, 1}}, {light, {3, 11, 40, 7, 16}}},
       "moe_unpermute_weighted_reduce"},
      {grouped, dense, "grouped_gemm"},
      {grouped, dense, "moe_grouped_gemm_swiglu"},
      {grouped, dense, "moe_grouped_gemm_fp8"},
      {{"C", "E", "N", "K", "block", "bits", "group_size"},
       {{smoke, {70, 3, 130, 96, 32, 4, 32}},
        {smoke, {9, 2, 66, 8, 4, 8, 8}},
        {light, {0, 1, 2, 8, 1, 4, 8}},
        {light, {1, 1, 2, 8, 1, 4, 8}},
        {full, {17, 9, 256, 64, 16, 8, 64}},
        {full, {64, 1, 128, 128, 64, 4, 128}},
        {full, {5, 2, 34, 48, 1, 4, 16}},
        {full, {33, 3, 18, 72, 8, 8, 24}},
        {full, {40, 2, 64, 256, 32, 4, 256}},
        {full, {150, 4, 272, 128, 128, 4, 64}}}},
      {{"C", "E", "N", "G", "S"},
       {{smoke, {70, 3, 130, 13, 1}},
        {light, {0, 1, 2, 1, 1}},
        {light, {1, 1, 2, 1, 1}},
        {full, {17, 9, 256, 4, 1}},
        {full, {64, 1, 128, 8, 2}},
        {full, {5, 2, 34, 3, 1}},
        {full, {300, 2, 272, 34, 3}}}},
      // No fill keeps several experts' scales apart.
      {{"C", "E", "K", "S"}, {{smoke, {9, 1, 208, 1}}, {light, {0, 1, 16, 1}}, {full, {300, 1, 544, 3}}}},
      {{"T", "k", "E", "I", "K"},
       {{smoke, {3, 2, 3, 256, 256}},
        {smoke, {1, 2, 3, 256, 256}},
        {full, {1, 1, 1, 256, 256}},
        {full, {12, 3, 5, 256, 256}},
        {full, {70, 2, 4, 256, 256}}}},
      {{"T", "k", "E", "I", "K", "shared"},
       {{smoke, {3, 2, 3, 256, 256, 0}},
        {smoke, {1, 2, 3, 256, 256, 1}},
        {full, {1, 1, 1, 256, 256, 0}},
        {full, {2, 2, 8, 256, 256, 0}},
        {full, {12, 3, 5, 256, 256, 2}},
        {full, {70, 2, 4, 256, 256, 0}}}},
      {{"T", "k", "E", "N", "K"},
       {{smoke, {3, 2, 3, 33, 256}},
        {smoke, {1, 2, 3, 64, 256}},
        {light, {0, 1, 1, 8, 1}},
        {full, {70, 3, 4, 96, 544}}}}};
  return tables;
}

}  // namespace qc::harness
