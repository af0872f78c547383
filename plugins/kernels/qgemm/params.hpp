// The one argument of each kind of quantized product's kernel.
#pragma once

#include <vector_types.h>
#include <kernels/qgemm/scheduler/schedules.hpp>
#include <quixicore/sdk/cuda/tensor_map.hpp>

namespace qc::kernels {

struct StreamParams {
  Problem problem;
  StreamConfig config;
  StreamSchedule schedule;
};

struct AmpereParams {
  Problem problem;
  AmpereConfig config;
  AmpereSchedule schedule;
  float4* split_k_partials;  // [split_k][tokens][rows of all n-tiles]
};

struct HopperParams {
  Problem problem;
  HopperConfig config;
  HopperSchedule schedule;
  TensorMap x;
};

}  // namespace qc::kernels
