#pragma once

#include "cross_entropy.hpp"
#include "dropout.hpp"
#include "l2_normalize.hpp"

namespace qc::utils {

template <class Device>
void add_rowwise_operations(Plugin& plugin) {
  add_jobs<Device, CrossEntropy>(plugin, "cross_entropy");
  add_jobs<Device, CrossEntropyGradient>(plugin, "cross_entropy_backward");
  add_jobs<Device, Dropping>(plugin, "dropout");
  add_jobs<Device, L2Normalize>(plugin, "l2_normalize");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::utils
