#pragma once

#include "backward.hpp"
#include "forward.hpp"
#include "heads.hpp"

namespace qc::norms {

// For a kernel that has jobs of both kinds.
template <class Tasks, class Blocks>
struct RowwiseAndBlockwise {
  static constexpr int32_t type = Tasks::type;

  template <class Job>
  static constexpr bool takes_blocks = requires {
    Job::threads;
  };
  template <class Job>
  using Runner = typename std::conditional_t<takes_blocks<Job>, Blocks, Tasks>::template Runner<Job>;
};

template <class Device, class Blocks>
void add_rowwise_operations(Plugin& plugin) {
  using enum Norm;
  using Mixed = RowwiseAndBlockwise<Device, Blocks>;
  add_jobs<Device, Normalise<rms>>(plugin, "rms_norm");
  add_jobs<Device, Normalise<layer>>(plugin, "layer_norm");
  add_jobs<Device, NormaliseAndProject>(plugin, "rms_norm_linear");
  add_jobs<Device, NormaliseAndQuantize>(plugin, "norm_quant");
  add_jobs<Mixed, InputGradient<rms>, ParameterGradients<rms>>(plugin, "rms_norm_backward");
  add_jobs<Mixed, InputGradient<layer>, ParameterGradients<layer>>(plugin, "layer_norm_backward");
  add_jobs<Device, NormaliseAndRotate>(plugin, "qk_norm_rope");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::norms
