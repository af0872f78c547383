// quixi-tune HEADER times the launch shapes of many products on this GPU, and prints HEADER with fitted
// constants.
#include "common/gpu_info.hpp"
#include "common/samples.hpp"
#include "common/timing.hpp"
#include "fit.hpp"
#include "support/text.hpp"

#include <formats/q4_0/q4_0.hpp>
#include <formats/q4_K/q4_K.hpp>
#include <formats/q8_0/q8_0.hpp>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <numeric>
#include <sstream>

namespace qc::tuning {
namespace {

// Llama-3-8B's matrices.
constexpr host::WeightShape shapes[] = {{1024, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}};
constexpr int32_t token_counts[] = {1, 4, 12, 16, 32, 64, 128, 512};
// Those that the model likes best. The rest are far behind.
constexpr size_t shapes_timed = 8;

kernels::Target target_of(const Registry& registry) {
  if (registry.default_device().type != QC_CUDA)
    throw std::runtime_error(cat("there is no GPU: ", qc_last_error()));
  const qc_gpu_info gpu = host::gpu_info(registry, registry.default_device());
  return {gpu.multiprocessors, gpu.shared_bytes_per_block, gpu.shared_bytes_per_multiprocessor, gpu.arch};
}

std::vector<size_t> likeliest(const std::vector<double>& cycles) {
  std::vector<size_t> order(cycles.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t shape) { return cycles[shape]; });
  order.resize(std::min(order.size(), shapes_timed));
  return order;
}

template <class Format>
void time_products(const Registry& registry, const char* format, const kernels::Target& target,
                   std::vector<TimedProduct>& products) {
  const Device device = registry.default_device();
  for (const host::WeightShape shape : shapes) {
    const host::PackedSample sample = host::sample_packed_weights(registry, format, shape, device);
    const host::ColdWeights copies(registry, host::prepare(registry, sample.canonical));
    for (const int32_t tokens : token_counts) {
      const host::DenseSample x = host::sample_activations(registry, tokens, shape.cols, QC_F16, device);
      const host::OwnedTensor y(registry, QC_F16, {tokens, shape.rows}, device);
      // A plan takes one shape for a whole class of sizes.
      const int32_t sized = kernels::largest_of_size_class(kernels::size_class(tokens));
      TimedProduct product{{kernels::Layout<Format>::geometry(), sized, static_cast<int32_t>(shape.rows),
                            static_cast<int32_t>(shape.cols), 0, false, false},
                           {}};
      for (const size_t launch_shape : likeliest(estimate_launch_shapes(product.request, target))) {
        const Plan plan = registry.plan(
            "qgemm", device,
            {{"w", copies[0]}, {"x", x.tensor.view()}, {"launch_shape", static_cast<int64_t>(launch_shape)}});
        product.milliseconds[launch_shape] =
            host::time_plan(registry, plan, "w", copies, {{"x", x.tensor.view()}, {"y", y.view()}},
                            {.warmup = 1, .iters = 3})
                .median_ms;
      }
      products.push_back(std::move(product));
    }
  }
}

void tune(const char* path) {
  std::ostringstream header;
  if (!(header << std::ifstream(path).rdbuf())) throw std::runtime_error(cat("cannot read ", path));
  const Registry registry;
  const kernels::Target target = target_of(registry);
  std::vector<TimedProduct> products;
  time_products<formats::Q4_0>(registry, "q4_0", target, products);
  time_products<formats::Q4_K>(registry, "q4_K", target, products);
  time_products<formats::Q8_0>(registry, "q8_0", target, products);

  const kernels::CostModel fitted = fit(products, target);
  const double before = regret(products, target, *target.costs);
  const double after = regret(products, target, fitted);
  std::cerr << "In " << counted(products.size(), "product") << " the chosen shape takes " << fixed(before, 3)
            << " times as long as the best one, and " << fixed(after, 3) << " with the fitted constants.\n";
  std::cout << (after < before ? with_constants(header.str(), fitted) : header.str());
}

}  // namespace
}  // namespace qc::tuning

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("give the path of constants.hpp, or run scripts/tune");
    qc::tuning::tune(argv[1]);
  } catch (const std::exception& error) {
    std::cerr << "quixi-tune: " << error.what() << '\n';
    return 1;
  }
}
