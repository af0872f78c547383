// qgemm on prepared weights: its time on the device, and the host's time to enqueue it.
#include "cases.hpp"

#include <cmath>
#include <numeric>

namespace qc::bench {
namespace {

std::function<double(double)> activation(const Settings& settings) {
  for (const auto& [name, value] : settings) {
    if (name == "activation" && value == "gelu_tanh") return host::gelu_tanh;
    if (name == "activation" && value == "gelu_erf") {
      return [](double x) { return x / 2 * (1 + std::erf(x / std::sqrt(2.0))); };
    }
  }
  return std::identity{};
}

// Relative RMSE on normal weights, by the encoder's search.
std::optional<double> quantization_error(const Registry& registry, const std::string& format) {
  const host::FormatInfo info = host::format_info(registry, format);
  if (!info.has("quantize")) return std::nullopt;
  const host::WeightShape shape{64, std::lcm<int64_t>(info.block_length, 1024)};
  const std::vector<float> values = host::normal_values(shape.rows * shape.cols, 1, 0.02F);
  const host::OwnedWeights weights(registry, format, shape, cpu);
  registry.call("quantize", {{"dense", Tensor(values.data(), QC_F32, {shape.rows, shape.cols})},
                             {"w", weights.view()},
                             {"search", true}});
  const std::vector<double> exact(values.begin(), values.end());
  return host::row_error(host::dequantize(registry, weights.view()).read(), exact, std::ssize(exact))
      .relative;
}

// One product, with its operands.
class Product {
 public:
  Product(const Context& context, Subject& subject, const Plan& plan, qc_dtype dtype, int64_t tokens)
      : x_(subject.activations(dtype, tokens)),
        y_(context.registry, dtype, {tokens, subject.shape().rows}, context.device),
        workspace_(context.registry.allocate(context.device, plan.workspace_bytes())),
        stream_(context.registry, context.device) {}

  [[nodiscard]] const Tensor& x() const { return x_; }
  [[nodiscard]] const Tensor& y() const { return y_.view(); }
  [[nodiscard]] const Buffer& workspace() const { return workspace_; }
  [[nodiscard]] uint64_t activation_bytes() const {
    return x_.elements() * qc_dtype_bytes(x_.dtype) + y_.buffer().bytes();
  }

  void run_once(const Plan& plan, const Weights& weights) const {
    stream_.fill(y_.buffer().data(), 0xFF, y_.buffer().bytes());
    plan.run({{"x", x()}, {"y", y()}, {"w", weights}}, stream_.launch(workspace_, QC_RUN_CONSTANT_WEIGHTS));
    stream_.synchronize();
  }

  void check(Subject& subject, const Settings& settings, const char* when, Row& row) const {
    const auto activate = activation(settings);
    subject.check(
        y_, [&](int64_t token, int64_t n) { return activate(subject.sum(x_.dtype, token, n)); }, when, row);
  }

 private:
  Tensor x_;
  host::OwnedTensor y_;
  Buffer workspace_;
  host::Stream stream_;
};

Plan plan_qgemm(const Context& context, const Subject& subject, qc_dtype dtype, int64_t tokens,
                const Settings& settings) {
  const Weights weights = subject.descriptor(Layout::prepared);
  std::vector<Arg> args{{"w", weights}, {"M", tokens}, {"dtype", qc_dtype_name(dtype)}};
  append_arguments(settings, args);
  return context.registry.plan("qgemm", context.device, args);
}

void measure_qgemm(Context& context, Subject& subject, const Plan& plan, qc_dtype dtype, int64_t tokens,
                   const Settings& settings, Row& row) {
  const host::ColdWeights& copies = subject.copies(Layout::prepared);
  const Product product(context, subject, plan, dtype, tokens);
  product.run_once(plan, copies[copies.count() - 1]);
  product.check(subject, settings, "before timing", row);
  row.timing = host::time_plan(context.registry, plan, "w", copies, {{"x", product.x()}, {"y", product.y()}},
                               context.options.sampling);
  // Launches overlap only in the graph, so a race between them would show only now.
  product.check(subject, settings, "after timing", row);
  count_product(context, subject, tokens, product.activation_bytes(), row);
}

void time_qgemm(Context& context, Subject& subject, qc_dtype dtype, int64_t tokens,
                const Settings& settings) {
  Row blank = subject.row("qgemm", qc_dtype_name(dtype), spell(settings));
  blank.tokens = tokens;
  const auto measure = [&](const Plan& plan, Row& row) {
    measure_qgemm(context, subject, plan, dtype, tokens, settings, row);
    const auto [known, is_new] = context.quantization_errors.try_emplace(subject.format());
    if (is_new) known->second = quantization_error(context.registry, subject.format());
    row.quantization_error = known->second;
    if (!context.options.with_cublas) return;
    if (const auto cublas = context.baselines.cublas_f16(tokens, subject.shape()))
      row.baselines["cublas_f16"] = *cublas;
  };
  run_case(
      context, std::move(blank), [&] { return plan_qgemm(context, subject, dtype, tokens, settings); },
      measure);
}

void time_enqueue(Context& context, Subject& subject, int64_t tokens, const Settings& settings) {
  const qc_dtype dtype = context.options.dtypes.front();
  Row blank = subject.row("qgemm_enqueue", qc_dtype_name(dtype), spell(settings));
  blank.tokens = tokens;
  const auto measure = [&](const Plan& plan, Row& row) {
    const Weights& weights = subject.weights(Layout::prepared).view();
    const Product product(context, subject, plan, dtype, 1);
    product.run_once(plan, weights);
    product.check(subject, settings, "before timing", row);

    Tensor x = product.x();
    Tensor y = product.y();
    x.shape[0] = y.shape[0] = tokens;
    const std::vector<Arg> args{{"x", x}, {"y", y}, {"w", weights}};
    row.timing = context.baselines.host_time([&](const host::Stream& stream) {
      plan.run(args, stream.launch(product.workspace(), QC_RUN_CONSTANT_WEIGHTS));
    });
    if (tokens == 0) {
      row.notes = "host time; nothing is launched, so this is the cost of checking the arguments";
    } else if (const auto empty = context.baselines.empty_launch()) {
      row.baselines["empty_launch"] = *empty;
      const auto nanoseconds = [](double ms) { return std::to_string(std::lround(ms * 1e6)) + " ns"; };
      row.notes = "host time; " + nanoseconds(row.timing.median_ms - empty->median_ms) + " more than the " +
                  nanoseconds(empty->median_ms) + " of an empty kernel's launch";
    }
  };
  run_case(
      context, std::move(blank), [&] { return plan_qgemm(context, subject, dtype, 1, settings); }, measure);
}

}  // namespace

void count_product(Context& context, Subject& subject, int64_t tokens, uint64_t activation_bytes, Row& row) {
  const host::WeightShape shape = subject.shape();
  const uint64_t weight_bytes = host::total_bytes(subject.weights(Layout::canonical));
  row.weight_bytes = static_cast<double>(weight_bytes);
  row.bytes = static_cast<double>(weight_bytes + activation_bytes);
  row.flops = 2 * static_cast<double>(tokens) * static_cast<double>(shape.rows * shape.cols);
  row.baselines["read_floor"] = context.baselines.read_floor(weight_bytes);
}

host::Timing time_plain_qgemm(Context& context, Subject& subject, qc_dtype dtype, int64_t tokens) {
  Row row;
  measure_qgemm(context, subject, plan_qgemm(context, subject, dtype, tokens, {}), dtype, tokens, {}, row);
  return row.timing;
}

void bench_qgemm(Context& context, Subject& subject) {
  for (const Settings& settings : context.options.settings) {
    for (const qc_dtype dtype : context.options.dtypes) {
      for (const int64_t tokens : context.options.tokens)
        time_qgemm(context, subject, dtype, tokens, settings);
    }
  }
}

void bench_overhead(Context& context, Subject& subject) {
  for (const Settings& settings : context.options.settings) {
    time_enqueue(context, subject, 0, settings);
    // On the CPU, enqueuing is doing the work.
    if (context.device.type == QC_CUDA) time_enqueue(context, subject, 1, settings);
  }
}

}  // namespace qc::bench
