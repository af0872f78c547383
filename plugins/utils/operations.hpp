#pragma once

#include "cross_entropy.hpp"
#include "dropout.hpp"

namespace qc::utils {

template <class Device>
void add_rowwise_operations(Plugin& plugin) {
  add_jobs<Device, CrossEntropy>(plugin, "cross_entropy");
  add_jobs<Device, CrossEntropyGradient>(plugin, "cross_entropy_backward");
  add_jobs<Device, Dropping>(plugin, "dropout");
}

void add_cuda_rowwise(Plugin& plugin);

}  // namespace qc::utils
