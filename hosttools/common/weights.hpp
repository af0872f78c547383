// Packed weights that own their bytes and planes, and the operations that convert them.
#pragma once

#include "common/formats.hpp"
#include "common/tensor.hpp"

namespace qc::host {

struct WeightShape {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t experts = 1;
};

struct Plane {
  std::string name;
  OwnedTensor tensor;
};

// Copies share the memory. As with OwnedTensor, everything here uses the default stream and waits.
class OwnedWeights {
 public:
  OwnedWeights() = default;
  // Uninitialised, with the planes that the format requires.
  OwnedWeights(const Registry& registry, const std::string& format, WeightShape shape, Device device,
               Layout layout = Layout::canonical);

  [[nodiscard]] const Weights& view() const { return view_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] WeightShape shape() const { return {view_.rows, view_.cols, view_.experts}; }
  [[nodiscard]] Layout layout() const {
    return view_.layout == QC_CANONICAL ? Layout::canonical : Layout::prepared;
  }
  [[nodiscard]] const std::vector<Plane>& planes() const { return names_->planes; }

  // Replaces them all. Copies made earlier keep theirs.
  void set_planes(std::vector<Plane> planes);

  // A copy in new memory.
  [[nodiscard]] OwnedWeights to(const Registry& registry, Device device) const;

 private:
  // What the view points to.
  struct Names {
    std::string format;
    std::vector<Plane> planes;
    std::vector<qc_arg> plane_args;
  };

  Weights view_;
  Buffer buffer_;
  std::shared_ptr<const Names> names_ = std::make_shared<Names>();
};

// Canonical bytes, copied to the device. Any planes are still to be written.
OwnedWeights load_weights(const Registry& registry, const std::string& format, WeightShape shape,
                          std::span<const uint8_t> canonical, Device device);

// Each of these runs on its input's device, and leaves the result there.
OwnedWeights quantize(const Registry& registry, const std::string& format, const Tensor& dense,
                      const Tensor* importance = nullptr);
OwnedWeights prepare(const Registry& registry, const OwnedWeights& canonical);
OwnedWeights unprepare(const Registry& registry, const OwnedWeights& prepared);
OwnedTensor dequantize(const Registry& registry, const Weights& weights, qc_dtype dtype = QC_F32);

// Quantizes host values on the CPU.
OwnedWeights quantize(const Registry& registry, const std::string& format, std::span<const float> values,
                      WeightShape shape);

// Canonical weights of that shape on the device, made by repeating a smaller one's bytes and planes.
// It costs a few copies, so it is the quick way to very large valid weights.
OwnedWeights tile_weights(const Registry& registry, const OwnedWeights& canonical, WeightShape shape,
                          Device device);

// Of the packed data and the planes together.
uint64_t total_bytes(const OwnedWeights& weights);

}  // namespace qc::host
