// Runs qgemm along each of its paths, and checks it against fp64.
#pragma once

#include "devices.hpp"
#include "harness/case.hpp"

namespace qc::test {

// One way to multiply: weights in a layout on a device, a dtype, and perhaps a forced variant.
struct Path {
  host::OwnedWeights weights;
  std::vector<float> decoded;  // by the CPU, from canonical bytes
  qc_dtype dtype = QC_F32;
  harness::Words tuning;

  [[nodiscard]] int64_t rows() const { return weights.view().rows; }
  [[nodiscard]] int64_t cols() const { return weights.view().cols; }
  [[nodiscard]] Device device() const { return weights.view().device; }

  // Nothing when a forced variant does not serve the request.
  [[nodiscard]] std::optional<Plan> plan(std::vector<Arg> args) const;
};

// The default, which may not refuse, and for prepared weights on a GPU each other variant.
std::vector<harness::Words> tunings_for(const host::OwnedWeights& weights);
std::string name_of(const harness::Words& tuning);

// Every format, layout, dtype and variant, with seeded weights. Failures within `body` name the path.
void for_each_path(Device device, host::WeightShape shape, float sigma,
                   const std::function<void(const Path&)>& body);

struct Extras {
  std::vector<float> bias = {};
  std::vector<int32_t> perm = {};
  bool gelu = false;
  bool batch_invariant = false;
  int64_t launch_shape = -1;
};

// Nothing when the path refuses.
std::optional<std::vector<float>> multiply(const Path& path, const std::vector<float>& x,
                                           const Extras& extras = {});

// Against fp64 on the values as the dtype holds them.
void check_product(const Path& path, const std::vector<float>& x, const std::vector<float>& y,
                   const Extras& extras = {});
void multiply_and_check(const Path& path, const std::vector<float>& x, const Extras& extras = {});

host::OwnedTensor index_tensor(const std::vector<int32_t>& values, Device device);

}  // namespace qc::test
