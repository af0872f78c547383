#include "harness/size_tables.hpp"

namespace qc::harness {

// Long histories over few tokens repeat themselves, and top_k lies on both sides of what a list holds.
const std::vector<SizeTable>& sampling_tables() {
  using enum Effort;
  static const std::vector<SizeTable> tables{
      {{"R", "V"},
       {{smoke, {3, 2100}},
        {smoke, {2, 8300}},
        {light, {0, 5}},
        {light, {5, 1}},
        {light, {9, 37}},
        {full, {4, 50257}}}},
      {{"R", "V", "top_k"},
       {{smoke, {3, 2100, 40}},
        {smoke, {2, 2100, 700}},
        {smoke, {2, 8300, 40}},
        {light, {0, 5, 1}},
        {light, {5, 7, 9}},
        {light, {9, 37, 0}},
        {full, {4, 50257, 512}}}},
      {{"R", "V", "L"},
       {{smoke, {3, 2100, 300}}, {smoke, {5, 3, 600}}, {light, {0, 5, 1}}, {full, {4, 50257, 5000}}}},
      {{"R", "V", "L", "n"},
       {{smoke, {3, 2100, 300, 1}}, {smoke, {5, 9, 600, 3}}, {light, {0, 5, 1, 0}}},
       "logits_no_repeat_ngram"},
      {{"R", "V", "L", "W", "n"},
       {{smoke, {3, 2100, 30, 300, 2}}, {smoke, {5, 4, 9, 3, 3}}, {light, {0, 5, 1, 1, 1}}}},
      {{"B", "W", "V"},
       {{smoke, {2, 4, 2100}}, {light, {0, 1, 5}}, {light, {3, 16, 5}}, {full, {3, 16, 32000}}}},
      {{"B", "W", "n", "page"}, {{smoke, {2, 4, 9, 16}}, {light, {0, 1, 5, 1}}, {full, {3, 16, 300, 4}}}},
      {{"B", "T", "V", "S"},
       {{smoke, {3, 7, 2100, 7}}, {smoke, {9, 20, 2, 20}}, {light, {0, 0, 5, 0}}, {full, {4, 9, 32000, 9}}}},
      {{"B", "N"}, {{smoke, {3, 9}}, {light, {0, 1}}, {full, {5, 200}}}},
      {{"B", "N", "V"},
       {{smoke, {3, 9, 2100}}, {light, {0, 1, 5}}, {light, {2, 1, 5}}, {full, {9, 64, 300}}}},
      {{"B", "S"}, {{smoke, {3, 4}}, {light, {0, 1}}, {light, {300, 2}}}},
      {{"B", "n", "V"}, {{smoke, {3, 4, 9}}, {light, {0, 1, 1}}, {light, {300, 2, 50}}}, "eagle_next_token"},
      {{"B", "padded", "max_pages", "page", "max_len"},
       {{smoke, {9, 12, 3, 4, 5}}, {light, {0, 0, 1, 1, 1}}, {light, {300, 300, 7, 16, 112}}}},
      // No fill keeps `last` within its own request, so there is only one.
      {{"B", "T", "n", "shift"}, {{smoke, {1, 9, 3, 1}}, {smoke, {1, 300, 1, 0}}, {light, {1, 1, 2, 1}}}},
      {{"T", "V", "K", "top_k"}, {{smoke, {3, 1152, 32, 5}}, {full, {17, 128, 544, 40}}}}};
  return tables;
}

}  // namespace qc::harness
