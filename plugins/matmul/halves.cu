#include "tiled.cuh"

namespace qc::matmul {
namespace {

class HalvesMultiplier final : public Multiplier {
 public:
  HalvesMultiplier(const Planning& planning, const Product& planned, Kernel& kernel)
      : tiled_(planning, planned, kernel), plain_(plain_gpu_multiplier(planning)) {}

  void multiply(const Call& call, const Product& product) const override {
    if (product.x.gap != 0 || product.w.gap != 0) return plain_->multiply(call, product);
    tiled_.multiply(call, product);
  }

 private:
  TiledMultiplier<Operands::halves> tiled_;
  std::unique_ptr<Multiplier> plain_;
};

}  // namespace

std::unique_ptr<Multiplier> gpu_multiplier_of_halves(const Planning& planning, const Product& planned,
                                                     Kernel& kernel) {
  return std::make_unique<HalvesMultiplier>(planning, planned, kernel);
}

}  // namespace qc::matmul
