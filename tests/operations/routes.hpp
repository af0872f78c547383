// Runs any matmul operation along a spread of its paths, for tests that bring their own fp64 answers.
#pragma once

#include "common/reference.hpp"
#include "devices.hpp"

#include <deque>
#include <map>

namespace qc::test {

using Floats = std::vector<float>;
using Exact = std::vector<double>;

// One with small blocks, one with nested scales and one with planes.
inline const std::vector<std::string> varied_formats{"q4_0", "q6_K", "fp8_raw"};

// Few tokens and many, which take different kernels.
inline constexpr std::array<int64_t, 2> few_and_many{5, 70};

struct Matrix {
  host::OwnedWeights weights;
  Floats decoded;

  [[nodiscard]] int64_t rows() const { return weights.view().rows; }
  [[nodiscard]] int64_t cols() const { return weights.view().cols; }
  // x * transpose(w) + bias. The bias is empty, or has a row for each expert.
  [[nodiscard]] Exact sums(std::span<const float> x, const Floats& bias = {}, int64_t expert = 0) const;
};

struct Route {
  Device device;
  std::string format;
  Layout layout;
  qc_dtype dtype;
  std::string variant;

  // Seeded, and exact in the dtype.
  [[nodiscard]] Floats values(int64_t count, uint64_t seed) const;
  // Seeded, so that sums have a size of about 1. By default it is in the route's format.
  [[nodiscard]] Matrix matrix(host::WeightShape shape, const std::string& in_format = {}) const;
  [[nodiscard]] double tolerance() const;
  void check_rows(const Floats& actual, const Exact& expected, int64_t cols) const;
};

// Each format in both layouts, and on a GPU with each variant that it has. The dtypes take turns, so that
// over three formats each meets every variant. Failures within `body` name the route.
void for_each_route(Device device, const std::function<void(const Route&)>& body,
                    const std::vector<std::string>& formats = varied_formats);

// The arguments of one operation, and the memory behind them.
class Invocation {
 public:
  Invocation(const Route& route, const char* operation);
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;

  void add(const Arg& arg) { args_.push_back(arg); }
  // Dtype 0 is the route's. An output starts as NaN.
  const host::OwnedTensor& input(const char* name, std::span<const float> values,
                                 std::initializer_list<int64_t> shape, qc_dtype dtype = 0);
  const host::OwnedTensor& output(const char* name, std::initializer_list<int64_t> shape, qc_dtype dtype = 0);
  const host::OwnedTensor& integers(const char* name, const std::vector<int32_t>& values,
                                    qc_dtype dtype = QC_I32);

  [[nodiscard]] const std::vector<Arg>& args() const { return args_; }
  [[nodiscard]] Plan plan() const { return registry().plan(operation_, route_.device, args_); }
  // With a workspace of NaN. It waits.
  void run() const;
  // Runs data that holds a bad index. On the CPU the error must contain `named`.
  void check_index_fault(const std::string& named) const;

 private:
  Route route_;
  const char* operation_;
  std::deque<host::OwnedTensor> tensors_;
  std::vector<Arg> args_;
};

double gelu_erf(double x);

struct Gate {
  std::string mode;
  double alpha = 1.702;
  double limit = 7;

  // Each row of `sums` holds the gates and then as many up values.
  [[nodiscard]] Exact apply(const Exact& sums, int64_t outputs) const;
};

}  // namespace qc::test
