// Fits the constants of the matmul's cost model to measured times.
#pragma once

#include <kernels/qgemm/heuristics/choice.hpp>

#include <map>
#include <span>

namespace qc::tuning {

struct TimedProduct {
  kernels::GemmRequest request;
  std::map<size_t, double> milliseconds;  // by launch shape
};

// How much slower than the best timed shape the model's choice among them is, as a geometric mean.
double regret(std::span<const TimedProduct> products, kernels::Target target,
              const kernels::CostModel& costs);

// Starts from the target's constants, and moves only those that the times give a reason to.
kernels::CostModel fit(std::span<const TimedProduct> products, kernels::Target target);

// The text of constants.hpp, with these values.
std::string with_constants(const std::string& header, const kernels::CostModel& costs);

}  // namespace qc::tuning
