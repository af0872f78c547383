#include "bench/tuning/fit.hpp"

#include "support/support.hpp"

namespace qc::tuning {
namespace {

constexpr kernels::Target a100{108, 166912, 167936, 80};

TEST_CASE("fitting finds constants that choose well on a GPU that is unlike the model") {
  kernels::CostModel truth;
  truth.ampere_reduce *= 6;
  truth.ampere_latency /= 2;
  kernels::Target unlike = a100;
  unlike.costs = &truth;
  std::vector<TimedProduct> products;
  for (const int rows : {512, 1024, 4096, 14336}) {
    for (const int tokens : {32, 64, 128, 256}) {
      TimedProduct product{{{1, 32, 18, 128, 2304, 1024, {}, 128, 32}, tokens, rows, 4096, 0, false, false},
                           {}};
      for (const double cycles : estimate_launch_shapes(product.request, unlike))
        product.milliseconds.emplace(product.milliseconds.size(), cycles);
      products.push_back(product);
    }
  }
  CHECK(regret(products, a100, *a100.costs) > 1.02);
  const kernels::CostModel fitted = fit(products, a100);
  CHECK(regret(products, a100, fitted) < 1.01);
  CHECK(fitted.hopper_tile == a100.costs->hopper_tile);  // No time says anything of it.
}

TEST_CASE("the constants are rewritten in their order, and the rest of the file stays") {
  std::string header;
  for (size_t i = 0; i < sizeof(kernels::CostModel) / sizeof(double); ++i)
    header += "double a = 1e3;  // 7 cycles\n";
  kernels::CostModel costs;
  costs.stream_issue = 123;
  costs.stream_sub_scales = 0.5;
  CHECK(with_constants(header, costs)
            .starts_with("double a = 123;  // 7 cycles\ndouble a = 0.500;  // 7 cycles\n"));
  CHECK_THROWS(with_constants("double a = 1;", costs));
}

}  // namespace
}  // namespace qc::tuning
