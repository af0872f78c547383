#include "harness/size_tables.hpp"

namespace qc::harness {

// The dense products, with rows that are aligned and rows that are not; and the training operations.
const std::vector<SizeTable>& dense_tables() {
  using enum Effort;
  static const std::vector<SizeTable> tables = [] {
    const std::vector<Sizes> products{{smoke, {70, 136, 272}},  {smoke, {33, 21, 77}},
                                      {light, {0, 8, 16}},      {light, {3, 5, 0}},
                                      {light, {1, 1, 1}},       {light, {1, 40, 96}},
                                      {full, {20, 4104, 1552}}, {full, {2300, 4104, 144}},
                                      {full, {500, 4000, 528}}, {full, {130, 1000, 2576}}};
    const std::vector<Sizes> classes{
        {smoke, {5, 2104}}, {light, {0, 8}}, {light, {3, 1}}, {light, {9, 77}}, {full, {6, 128256}}};
    std::vector<SizeTable> all{
        {{"N", "step"},
         {{smoke, {4107, 3}}, {light, {0, 1}}, {light, {5, 1}}, {full, {1 << 20, 1000}}},
         "adamw"},
        {{"T", "V"}, classes, "cross_entropy"},
        {{"T", "V"}, classes, "cross_entropy_backward"},
        {{"T", "D"},
         {{smoke, {37, 128}},
          {smoke, {5, 1024}},
          {light, {0, 8}},
          {light, {3, 1}},
          {light, {9, 4}},
          {full, {70, 8192}}},
         "hadamard"}};
    for (const char* operation : {"dense_gemm", "int8_gemm", "fp8_scaled_gemm", "linear_epilogue",
                                  "gemm_gate_residual", "complex_gemm"})
      all.push_back({{"M", "N", "K"}, products, operation});
    return all;
  }();
  return tables;
}

}  // namespace qc::harness
