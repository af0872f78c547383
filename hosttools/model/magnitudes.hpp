// How large a tensor's values are, and whether a format's scales reach that far.
#pragma once

#include "model/model.hpp"

namespace qc::model {

struct Magnitudes {
  double peak = 0;
  double rms = 0;
};

// Of a matrix or a stack. Throws at a value that is not finite.
Magnitudes measure_magnitudes(const Registry& registry, const Model& model, const Entry& entry);

// Of any tensor. Infinity passes, since masks hold it.
void refuse_nan(const Registry& registry, const Model& model, const Entry& entry);

// Asks the format's own encoder, so it works for any format: a sample of that size must come out about as
// well as the same sample does near 1.
class ScaleRange {
 public:
  explicit ScaleRange(Registry registry) : registry_(std::move(registry)) {}

  // `with_tensor_scale`: an optional plane of that name will be stored.
  bool holds(const host::FormatInfo& format, Magnitudes magnitudes, bool with_tensor_scale);

 private:
  // The step counts quarters of an octave.
  double noise(const host::FormatInfo& format, int step, bool with_tensor_scale, bool flat);

  Registry registry_;
  std::map<std::tuple<std::string, int, bool, bool>, double> noises_;
};

}  // namespace qc::model
