// A machine with two GPUs, as far as choosing one goes. It stands in for the CUDA runtime and the driver.
#pragma once

#include <array>

struct TwoGpus {
  std::array<bool, 2> has_context{};  // Its address is that context.
  int chosen = 0;
  bool* current = nullptr;
};

extern TwoGpus two_gpus;
