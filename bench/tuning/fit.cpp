#include "fit.hpp"

#include "support/text.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <regex>

namespace qc::tuning {
namespace {

using kernels::CostModel;
using kernels::Target;
using Constants = std::array<double, sizeof(CostModel) / sizeof(double)>;

// What it costs to move a constant by a factor of e, against the variance of log(measured / estimated).
constexpr double price_of_change = 2e-5;

// Only proportions within one product decide a choice, so each product has its own scale.
double misfit(std::span<const TimedProduct> products, Target target, const CostModel& costs) {
  target.costs = &costs;
  double total = 0;
  for (const auto& [request, milliseconds] : products) {
    const std::vector<double> cycles = estimate_launch_shapes(request, target);
    double sum = 0;
    double squares = 0;
    for (const auto& [shape, time] : milliseconds) {
      const double error = std::log(time / cycles.at(shape));
      sum += error;
      squares += error * error;
    }
    const auto count = static_cast<double>(milliseconds.size());
    total += squares / count - sum * sum / (count * count);
  }
  return total / static_cast<double>(products.size());
}

}  // namespace

double regret(std::span<const TimedProduct> products, Target target, const CostModel& costs) {
  target.costs = &costs;
  double logs = 0;
  for (const auto& [request, milliseconds] : products) {
    const std::vector<double> cycles = estimate_launch_shapes(request, target);
    const auto chosen =
        std::ranges::min_element(milliseconds, {}, [&](const auto& timed) { return cycles.at(timed.first); });
    const auto best =
        std::ranges::min_element(milliseconds, {}, [](const auto& timed) { return timed.second; });
    logs += std::log(chosen->second / best->second);
  }
  return std::exp(logs / static_cast<double>(products.size()));
}

// A search along one constant at a time, in ever smaller steps. The model has corners, so it has no gradient.
CostModel fit(std::span<const TimedProduct> products, Target target) {
  const auto start = std::bit_cast<Constants>(*target.costs);
  const auto loss = [&](const Constants& constants) {
    double change = 0;
    for (size_t i = 0; i < start.size(); ++i) change += std::pow(std::log(constants[i] / start[i]), 2);
    return misfit(products, target, std::bit_cast<CostModel>(constants)) + price_of_change * change;
  };
  Constants best = start;
  double least = loss(best);
  for (const double step : {1.5, 1.5, 1.2, 1.2, 1.1, 1.05, 1.02}) {
    for (size_t i = 0; i < best.size(); ++i) {
      for (const double factor : {step, 1 / step}) {
        Constants tried = best;
        tried[i] *= factor;
        if (const double value = loss(tried); value < least) least = value, best = tried;
      }
    }
  }
  return std::bit_cast<CostModel>(best);
}

std::string with_constants(const std::string& header, const CostModel& costs) {
  const std::regex definition(R"((double \w+ = )[0-9.e+-]+)");
  std::string done;
  std::string rest = header;
  for (const double value : std::bit_cast<Constants>(costs)) {
    std::smatch found;
    if (!std::regex_search(rest, found, definition))
      throw std::runtime_error("the file lacks some of the constants");
    done += cat(found.prefix().str(), found.str(1), fixed(value, value < 10 ? 3 : value < 100 ? 1 : 0));
    rest = found.suffix().str();
  }
  return done + rest;
}

}  // namespace qc::tuning
