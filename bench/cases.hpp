// The cases of each operation. One that cannot be planned becomes a skip, and one that goes wrong a failure.
#pragma once

#include "baselines.hpp"
#include "common/samples.hpp"
#include "options.hpp"
#include "results.hpp"

namespace qc::bench {

struct Context {
  Registry registry;
  Device device;
  Options options;
  Baselines baselines;
  std::function<void(Row)> report;
};

// One format at one shape. Its data is made when first needed, so a case that is skipped costs nothing.
class Subject {
 public:
  Subject(const Context& context, std::string format, host::WeightShape shape)
      : registry_(context.registry), device_(context.device), format_(std::move(format)), shape_(shape) {}

  [[nodiscard]] const std::string& format() const { return format_; }
  [[nodiscard]] host::WeightShape shape() const { return shape_; }

  // Without data, for planning.
  [[nodiscard]] Weights descriptor(Layout layout) const;
  const host::PackedSample& sample();
  const host::OwnedWeights& weights(Layout layout);
  const host::ColdWeights& copies(Layout layout);

  // A row that names this subject.
  [[nodiscard]] Row row(const char* kernel, const char* dtype, std::string asked) const;

 private:
  Registry registry_;
  Device device_;
  std::string format_;
  host::WeightShape shape_;
  std::optional<host::PackedSample> sample_;
  std::optional<host::OwnedWeights> prepared_;
  std::map<Layout, host::ColdWeights> copies_;
};

// Plans with `plan`; `measure` then checks the result, throwing if it is wrong, and fills in the row.
void run_case(Context& context, Row row, const std::function<Plan()>& plan,
              const std::function<void(const Plan&, Row&)>& measure);

void bench_qgemm(Context& context, Subject& subject);
void bench_overhead(Context& context, Subject& subject);
void bench_dequantize(Context& context, Subject& subject);
void bench_quantize(Context& context, Subject& subject);
void bench_prepare(Context& context, Subject& subject);
void bench_unprepare(Context& context, Subject& subject);

}  // namespace qc::bench
