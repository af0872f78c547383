// qgemm_int beside cuBLAS in fp16, and act_quant beside a copy of as many bytes.
#include "cold_tensor.hpp"

#include <cmath>

namespace qc::bench {
namespace {

// The pattern's bytes, repeated to fill a tensor like that one on the device.
host::OwnedTensor repeated(const Context& context, const host::OwnedTensor& pattern, int64_t rows) {
  Tensor like = pattern.view();
  like.shape[0] = rows;
  like.device = context.device;
  host::OwnedTensor tensor(context.registry, like);
  const auto stream = host::Stream::default_of(context.registry, context.device);
  tensor.buffer().write(pattern.buffer().data(), pattern.buffer().bytes());
  stream.repeat(tensor.buffer().data(), pattern.buffer().bytes(), tensor.buffer().bytes());
  stream.synchronize();
  return tensor;
}

// Normal values as int8, with a scale for each row.
struct Int8Sample {
  Int8Sample(const Context& context, host::WeightShape shape, uint64_t seed, float sigma) {
    const Registry& registry = context.registry;
    const int64_t rows = std::min(shape.rows, host::prime_rows);
    pattern = {host::normal_values(rows * shape.cols, seed, sigma), shape.cols};
    const host::OwnedTensor few_codes(registry, QC_I8, {rows, shape.cols}, cpu);
    const host::OwnedTensor few_scales(registry, QC_F32, {rows}, cpu);
    const Tensor x(pattern.values.data(), QC_F32, {rows, shape.cols});
    registry.call("act_quant", {{"x", x}, {"codes", few_codes.view()}, {"scale", few_scales.view()}});
    const auto* levels = static_cast<const int8_t*>(few_codes.view().data);
    const std::vector<float> steps = few_scales.read();
    for (int64_t i = 0; i < rows * shape.cols; ++i)
      pattern.values[i] = steps[i / shape.cols] * static_cast<float>(levels[i]);
    codes = repeated(context, few_codes, shape.rows);
    scales = repeated(context, few_scales, shape.rows);
  }

  host::Pattern pattern;  // what the codes mean
  host::OwnedTensor codes, scales;
};

// A subject's weights as qgemm_int takes them. They are made when first needed.
class IntWeights {
 public:
  IntWeights(const Context& context, Subject& subject) : context_(context), subject_(subject) {}

  [[nodiscard]] int64_t copies() {
    return packed() ? subject_.copies(Layout::prepared).count() : plain().copies.count();
  }
  const host::Pattern& pattern() { return packed() ? subject_.sample().pattern : plain().sample.pattern; }

  uint64_t bytes() {
    if (packed()) return host::total_bytes(subject_.weights(Layout::canonical));
    return plain().sample.codes.buffer().bytes() + plain().sample.scales.buffer().bytes();
  }

  std::vector<Arg> arguments(int64_t copy) {
    if (packed()) return {{"wq", subject_.copies(Layout::prepared)[copy]}};
    return {{"w", plain().copies[copy]}, {"w_scale", plain().sample.scales.view()}};
  }

 private:
  struct Plain {
    Plain(const Context& context, host::WeightShape shape)
        : sample(context, shape, 1, 0.02F), copies(context, sample.codes) {}
    Int8Sample sample;
    ColdTensor copies;
  };

  [[nodiscard]] bool packed() const { return subject_.format() != plain_int8; }
  const Plain& plain() { return plain_ ? *plain_ : plain_.emplace(context_, subject_.shape()); }

  const Context& context_;
  Subject& subject_;
  std::optional<Plain> plain_;
};

Plan plan_product(const Context& context, const std::string& format, host::WeightShape shape, qc_dtype dtype,
                  int64_t tokens, const Settings& settings) {
  std::vector<Arg> args{{"format", format},
                        {"M", tokens},
                        {"N", shape.rows},
                        {"K", shape.cols},
                        {"dtype", qc_dtype_name(dtype)}};
  append_arguments(settings, args);
  return context.registry.plan("qgemm_int", context.device, args);
}

void time_product(Context& context, IntWeights& weights, const Plan& plan, Row& row) {
  const int64_t tokens = row.tokens.value_or(0);
  const Int8Sample x(context, {tokens, row.shape.cols}, 2, 1);
  const host::OwnedTensor y(context.registry, plan.shape("y"));
  const Buffer workspace = context.registry.allocate(context.device, plan.workspace_bytes());
  const int64_t copies = weights.copies();
  const host::Stream stream(context.registry, context.device);
  const auto enqueue = [&](int64_t copy) {
    std::vector<Arg> args = weights.arguments(copy);
    args.insert(args.end(), {{"xq", x.codes.view()}, {"x_scale", x.scales.view()}, {"y", y.view()}});
    plan.run(args, stream.launch(workspace, QC_RUN_CONSTANT_WEIGHTS));
  };
  const auto check = [&](const std::string& when) {
    stream.synchronize();
    const host::RowError error = host::product_error(y, x.pattern, weights.pattern());
    row.error = error;
    if (error.relative <= host::row_tolerance(y.view().dtype)) return;
    throw std::runtime_error(when + ", row " + std::to_string(error.row) + " of y has a relative error of " +
                             std::to_string(error.relative));
  };
  stream.fill(y.buffer().data(), 0xFF, y.buffer().bytes());
  enqueue(copies - 1);
  check("before timing");
  row.timing = host::time_launches(stream, copies, enqueue, context.options.sampling);
  check("after timing");

  row.weight_bytes = static_cast<double>(weights.bytes());
  row.bytes = static_cast<double>(weights.bytes() + x.codes.buffer().bytes() + y.buffer().bytes());
  row.flops = 2 * static_cast<double>(tokens) * static_cast<double>(row.shape.rows * row.shape.cols);
  row.baselines["read_floor"] = context.baselines.read_floor(weights.bytes());
  if (!context.options.with_cublas) return;
  if (const auto cublas = context.baselines.cublas_f16(tokens, row.shape))
    row.baselines["cublas_f16"] = *cublas;
}

// int8, and each registered format for which the operation can be planned.
std::vector<std::string> formats_with_products(const Context& context) {
  std::vector<std::string> formats{plain_int8};
  for (const std::string& format : context.registry.list(QC_FORMAT)) {
    try {
      plan_product(context, format, {0, 0}, QC_F16, 0, {});
    } catch (const Error& error) {
      if (error.status() == QC_NOT_IMPLEMENTED) continue;
    }
    formats.push_back(format);
  }
  return formats;
}

// The outputs of act_quant, at a plan's sizes.
struct Encoded {
  Encoded(const Registry& registry, const Plan& plan, const Settings& settings)
      : codes(registry, plan.shape("codes")),
        scale(registry, plan.shape("scale")),
        zero(registry, plan.shape("zero")) {
    for (const auto& [name, value] : settings) {
      if (name == "asymmetric") asymmetric = value == "true" || value == "1";
    }
  }

  [[nodiscard]] std::vector<Arg> arguments(const Tensor& x, const Tensor& into) const {
    std::vector<Arg> args{{"x", x}, {"codes", into}, {"scale", scale.view()}};
    if (asymmetric) args.emplace_back("zero", zero.view());
    return args;
  }

  host::OwnedTensor codes, scale, zero;
  bool asymmetric = false;
};

Plan plan_encoding(const Registry& registry, Device device, host::WeightShape shape, qc_dtype dtype,
                   const Settings& settings) {
  std::vector<Arg> args{{"T", shape.rows}, {"D", shape.cols}, {"dtype", qc_dtype_name(dtype)}};
  append_arguments(settings, args);
  return registry.plan("act_quant", device, args);
}

void time_encoding(Context& context, const Plan& plan, qc_dtype dtype, const Settings& settings, Row& row) {
  const Registry& registry = context.registry;
  const host::WeightShape few{std::min(row.shape.rows, host::prime_rows), row.shape.cols};
  const host::DenseSample pattern = host::sample_activations(registry, few.rows, few.cols, dtype, cpu);
  const Plan on_cpu = plan_encoding(registry, cpu, few, dtype, settings);
  const Encoded expected(registry, on_cpu, settings);
  on_cpu.run(expected.arguments(pattern.tensor.view(), expected.codes.view()));

  const host::OwnedTensor x = repeated(context, pattern.tensor, row.shape.rows);
  const Encoded out(registry, plan, settings);
  row.format = qc_dtype_name(out.codes.view().dtype);
  const Buffer workspace = registry.allocate(context.device, plan.workspace_bytes());
  const host::Stream stream(registry, context.device);
  stream.fill(out.codes.buffer().data(), 0xFF, out.codes.buffer().bytes());
  plan.run(out.arguments(x.view(), out.codes.view()), stream.launch(workspace));
  stream.synchronize();
  if (!host::repeats(out.codes.buffer(), host::read_bytes(expected.codes.buffer())) ||
      !host::repeats(out.scale.buffer(), host::read_bytes(expected.scale.buffer()))) {
    throw std::runtime_error("the first or last rows differ from the CPU's bytes");
  }

  // The codes rotate too: ones that stayed in the cache would never be written to memory.
  const ColdTensor inputs(context, x);
  const ColdTensor outputs(context, out.codes);
  const auto enqueue = [&](int64_t copy) {
    plan.run(out.arguments(inputs[copy % inputs.count()], outputs[copy % outputs.count()]),
             stream.launch(workspace));
  };
  row.timing = host::time_launches(stream, std::max(inputs.count(), outputs.count()), enqueue,
                                   context.options.sampling);
  const uint64_t traffic = x.buffer().bytes() + out.codes.buffer().bytes() + out.scale.buffer().bytes();
  row.bytes = static_cast<double>(traffic);
  row.baselines["copy"] = context.baselines.copy(traffic);
}

void bench_products(Context& context, Subject& subject) {
  IntWeights weights(context, subject);
  for (const Settings& settings : context.options.settings) {
    for (const qc_dtype dtype : context.options.dtypes) {
      for (const int64_t tokens : context.options.tokens) {
        Row blank = subject.row("qgemm_int", qc_dtype_name(dtype), spell(settings));
        blank.tokens = tokens;
        run_case(
            context, std::move(blank),
            [&] { return plan_product(context, subject.format(), subject.shape(), dtype, tokens, settings); },
            [&](const Plan& plan, Row& row) { time_product(context, weights, plan, row); });
      }
    }
  }
}

// The subject's shape is that of x.
void bench_encodings(Context& context, const Subject& subject) {
  for (const Settings& settings : context.options.settings) {
    for (const qc_dtype dtype : context.options.dtypes) {
      run_case(
          context, subject.row("act_quant", qc_dtype_name(dtype), spell(settings)),
          [&] { return plan_encoding(context.registry, context.device, subject.shape(), dtype, settings); },
          [&](const Plan& plan, Row& row) { time_encoding(context, plan, dtype, settings, row); });
    }
  }
}

}  // namespace

void bench_eight_bits(Context& context, const std::vector<std::string>& formats,
                      const std::string& operation) {
  const Options& options = context.options;
  for (const host::WeightShape shape :
       context.device.type == QC_CPU ? options.cpu_shapes : options.gpu_shapes) {
    if (operation == "act_quant") bench_encodings(context, Subject(context, "i8", shape));
    if (operation != "qgemm_int") continue;
    for (const std::string& format : options.formats.empty() ? formats_with_products(context) : formats) {
      Subject subject(context, format, shape);
      bench_products(context, subject);
    }
  }
}

}  // namespace qc::bench
