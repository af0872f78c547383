#include <kernels/common/first_fault.hpp>

#include "grouped.hpp"

#include <numeric>

namespace qc::moe {
namespace {

template <class OctetAt>
std::vector<float> decoded(int depth, OctetAt octet_at) {
  std::vector<float> values;
  for (int k = 0; k < depth; k += chunk_length) {
    const Floats<chunk_length> octet = octet_at(k);
    values.insert(values.end(), std::begin(octet.of), std::end(octet.of));
  }
  return values;
}

template <ExpertLayout Layout>
void multiply_tile(const GroupedProduct<Layout>& product, const RowTile& tile) {
  std::vector<std::vector<float>> xs;
  xs.reserve(tile.count);
  for (int row = 0; row < tile.count; ++row)
    xs.push_back(decoded(product.depth, [&](int k) { return product.activations(tile, row, k); }));
  parallel_for(tile.count > 0 ? product.outputs() : 0, [&](int64_t column) {
    const auto n = static_cast<int>(column);
    const auto weights = [&](int of) {
      return decoded(product.depth, [&](int k) { return product.weights(tile.expert, of, k); });
    };
    const std::vector<float> first = weights(n);
    const std::vector<float> up = product.is_gated ? weights(product.outputs() + n) : std::vector<float>{};
    for (int row = 0; row < tile.count; ++row) {
      const auto dot = [&](const std::vector<float>& w) {
        return static_cast<float>(std::inner_product(w.begin(), w.end(), xs[row].begin(), 0.0));
      };
      product.finish(tile, row, n, dot(first), dot(up));
    }
  });
}

template <ExpertLayout Layout>
class CpuGrouped : public Kernel {
 public:
  explicit CpuGrouped(const Planning& planning) {
    Arguments in(planning, slots_);
    const GroupedProduct<Layout> planned(in);
  }

  void run(const Call& call) const override {
    FirstFault faults;
    Arguments in(call, slots_, &faults);
    const GroupedProduct<Layout> product(in);
    const auto mark = [&](int row, float value) {
      for (int n = 0; n < product.outputs(); ++n) product.y.row(row).put(n, value);
    };
    parallel_for(product.tiles(), [&](int64_t number) {
      multiply_tile(product, product.tile(static_cast<int>(number), mark));
    });
    faults.fail_if_any(call);
  }

 private:
  std::vector<Slot> slots_;
};

}  // namespace

void add_cpu_products(Plugin& plugin) { add_grouped_products<CpuGrouped>(plugin, QC_CPU); }

}  // namespace qc::moe
