// The cases of each operation. One that cannot be planned becomes a skip, and one that goes wrong a failure.
#pragma once

#include "baselines.hpp"
#include "common/samples.hpp"
#include "options.hpp"
#include "results.hpp"

namespace qc::bench {

// The one format that is not registered: qgemm_int takes its weights as plain tensors.
inline constexpr const char* plain_int8 = "int8";

struct Context {
  Registry registry;
  Device device;
  Options options;
  Baselines baselines;
  std::function<void(Row)> report;
  std::map<std::string, std::optional<double>> quantization_errors;  // by format
};

// One format at one shape. Its data is made when first needed, so a case that is skipped costs nothing.
class Subject {
 public:
  Subject(const Context& context, std::string format, host::WeightShape shape);

  [[nodiscard]] const std::string& format() const { return format_; }
  [[nodiscard]] host::WeightShape shape() const { return shape_; }

  // Without data, for planning.
  [[nodiscard]] Weights descriptor(Layout layout) const;
  const host::PackedSample& sample();
  const host::OwnedWeights& weights(Layout layout);
  const host::ColdWeights& copies(Layout layout);

  // Up to the run's largest M, for each expert.
  Tensor activations(qc_dtype dtype, int64_t tokens);
  // The fp64 product of a row of those and a row of the weights, which are counted through all experts.
  double sum(qc_dtype dtype, int64_t token, int64_t row);
  // Records the error of y in the row, and throws if it is too large.
  void check(const host::OwnedTensor& y, const std::function<double(int64_t, int64_t)>& expected,
             const char* when, Row& row);

  // A row that names this subject.
  [[nodiscard]] Row row(const char* kernel, const char* dtype, std::string asked) const;

 private:
  const host::DenseSample& all_activations(qc_dtype dtype);

  Registry registry_;
  Device device_;
  std::string format_;
  host::WeightShape shape_;
  int64_t most_tokens_;
  std::map<qc_dtype, host::DenseSample> activations_;
  std::map<std::pair<qc_dtype, int64_t>, std::vector<double>> sums_;
  std::optional<host::PackedSample> sample_;
  std::optional<host::OwnedWeights> prepared_;
  std::map<Layout, host::ColdWeights> copies_;
};

// Plans with `plan`; `measure` then checks the result, throwing if it is wrong, and fills in the row.
void run_case(Context& context, Row row, const std::function<Plan()>& plan,
              const std::function<void(const Plan&, Row&)>& measure);

// Fills in the bytes, the arithmetic and the read floor of a product by the subject.
void count_product(Context& context, Subject& subject, int64_t tokens, uint64_t activation_bytes, Row& row);
// qgemm as it is by default, checked and timed.
host::Timing time_plain_qgemm(Context& context, Subject& subject, qc_dtype dtype, int64_t tokens);

void bench_qgemm(Context& context, Subject& subject);
// The other matmuls, which have shapes of their own. Does nothing for any other operation.
void bench_fusion(Context& context, const std::string& format, const std::string& operation);
// qgemm_int and act_quant. Does nothing for any other operation.
void bench_eight_bits(Context& context, const std::vector<std::string>& formats,
                      const std::string& operation);
void bench_overhead(Context& context, Subject& subject);
void bench_dequantize(Context& context, Subject& subject);
void bench_embedding(Context& context, Subject& subject);
void bench_quantize(Context& context, Subject& subject);
void bench_prepare(Context& context, Subject& subject);
void bench_unprepare(Context& context, Subject& subject);

}  // namespace qc::bench
