// The operations that read one form of the weights and write another, beside a copy of as many bytes.
#include "cold_tensor.hpp"

namespace qc::bench {
namespace {

// Outputs rotate too: one that stayed in the cache would never be written to memory.
template <class Inputs, class Outputs>
void time_conversion(Context& context, const Plan& plan, const char* input, const Inputs& inputs,
                     const char* output, const Outputs& outputs, uint64_t traffic_bytes, Row& row) {
  const host::Stream stream(context.registry, context.device);
  const Buffer workspace = context.registry.allocate(context.device, plan.workspace_bytes());
  const auto enqueue = [&](int64_t copy) {
    plan.run({{input, inputs[copy % inputs.count()]}, {output, outputs[copy % outputs.count()]}},
             stream.launch(workspace));
  };
  row.timing = host::time_launches(stream, std::max(inputs.count(), outputs.count()), enqueue,
                                   context.options.sampling);
  row.bytes = static_cast<double>(traffic_bytes);
  row.baselines["copy"] = context.baselines.copy(traffic_bytes);
}

void run_once(const Context& context, const Plan& plan, Args args, const Buffer& output) {
  const host::Stream stream(context.registry, context.device);
  const Buffer workspace = context.registry.allocate(context.device, plan.workspace_bytes());
  stream.fill(output.data(), 0xFF, output.bytes());
  plan.run(args, stream.launch(workspace));
  stream.synchronize();
}

void require_same(const Buffer& output, std::span<const uint8_t> pattern) {
  if (!host::repeats(output, pattern))
    throw std::runtime_error("the first or last rows differ from the CPU's bytes");
}

// A case for each setting. `measure` gets a plan for the subject's format, and the dtype unless that is 0.
void run_cases(Context& context, const Subject& subject, const char* operation, qc_dtype dtype,
               const Settings& labels, const std::function<void(const Plan&, Row&)>& measure) {
  for (const Settings& settings : context.options.settings) {
    const auto plan = [&] {
      const Weights fitting_shape = subject.descriptor(Layout::canonical);
      std::vector<Arg> args{{"format", fitting_shape.format}};
      if (dtype != 0) args.emplace_back("dtype", qc_dtype_name(dtype));
      append_arguments(settings, args);
      return context.registry.plan(operation, context.device, args);
    };
    Settings asked = labels;
    asked.insert(asked.end(), settings.begin(), settings.end());
    run_case(context, subject.row(operation, qc_dtype_name(dtype != 0 ? dtype : QC_U8), spell(asked)), plan,
             measure);
  }
}

const char* layout_name(Layout layout) { return layout == Layout::prepared ? "prepared" : "canonical"; }

// prepare and unprepare name their weights after their layouts.
void bench_rearranging(Context& context, Subject& subject, const char* operation, Layout from, Layout to) {
  run_cases(context, subject, operation, 0, {}, [&](const Plan& plan, Row& row) {
    const host::OwnedWeights& input = subject.weights(from);
    host::OwnedWeights output(context.registry, subject.format(), subject.shape(), context.device, to);
    output.set_planes(input.planes());
    run_once(context, plan, {{layout_name(from), input.view()}, {layout_name(to), output.view()}},
             output.buffer());
    const host::OwnedWeights canonical =
        to == Layout::canonical ? output : host::unprepare(context.registry, output);
    require_same(canonical.buffer(), host::read_bytes(subject.sample().packed_pattern.buffer()));
    time_conversion(context, plan, layout_name(from), subject.copies(from), layout_name(to),
                    host::ColdWeights(context.registry, output),
                    input.buffer().bytes() + output.buffer().bytes(), row);
  });
}

}  // namespace

void bench_dequantize(Context& context, Subject& subject) {
  const host::WeightShape shape = subject.shape();
  for (const Layout layout : {Layout::canonical, Layout::prepared}) {
    for (const qc_dtype dtype : context.options.dtypes) {
      const Settings labels{{"layout", layout_name(layout)}};
      run_cases(context, subject, "dequantize", dtype, labels, [&](const Plan& plan, Row& row) {
        const host::OwnedWeights& weights = subject.weights(layout);
        const host::OwnedTensor dense(context.registry, dtype, {shape.rows, shape.cols}, context.device);
        run_once(context, plan, {{"w", weights.view()}, {"dense", dense.view()}}, dense.buffer());
        require_same(dense.buffer(), host::encode(subject.sample().pattern.values, dtype));
        time_conversion(context, plan, "w", subject.copies(layout), "dense", ColdTensor(context, dense),
                        host::total_bytes(weights) + dense.buffer().bytes(), row);
      });
    }
  }
}

// Of M rows, spread over the table.
void bench_embedding(Context& context, Subject& subject) {
  const host::WeightShape shape = subject.shape();
  for (const qc_dtype dtype : context.options.dtypes) {
    for (const int64_t tokens : context.options.tokens) {
      run_cases(context, subject, "quantized_embedding", dtype, {}, [&](const Plan& plan, Row& row) {
        row.tokens = tokens;
        std::vector<int32_t> rows;
        std::vector<float> expected;
        for (host::Random random(1); std::ssize(rows) < tokens;) {
          const auto values = subject.sample().pattern.row(rows.emplace_back(random.below(shape.rows)));
          expected.insert(expected.end(), values.begin(), values.end());
        }
        const host::OwnedTensor ids(context.registry, QC_I32, {tokens}, context.device);
        ids.buffer().write(rows.data(), ids.buffer().bytes());
        const host::OwnedTensor out(context.registry, dtype, {tokens, shape.cols}, context.device);
        const std::vector<Arg> others{{"ids", ids.view()}, {"out", out.view()}};
        row.timing = host::time_plan(context.registry, plan, "table", subject.copies(Layout::prepared),
                                     others, context.options.sampling);
        require_same(out.buffer(), host::encode(expected, dtype));
        row.bytes = static_cast<double>(out.buffer().bytes());
      });
    }
  }
}

void bench_quantize(Context& context, Subject& subject) {
  const host::WeightShape shape = subject.shape();
  for (const qc_dtype dtype : context.options.dtypes) {
    run_cases(context, subject, "quantize", dtype, {}, [&](const Plan& plan, Row& row) {
      const host::DenseSample dense =
          host::sample_dense_weights(context.registry, shape, dtype, context.device);
      const host::OwnedWeights packed(context.registry, subject.format(), shape, context.device);
      run_once(context, plan, {{"dense", dense.tensor.view()}, {"w", packed.view()}}, packed.buffer());
      const host::OwnedWeights on_cpu = host::quantize(
          context.registry, subject.format(), dense.pattern.values, {dense.pattern.rows(), shape.cols});
      require_same(packed.buffer(), host::read_bytes(on_cpu.buffer()));
      time_conversion(context, plan, "dense", ColdTensor(context, dense.tensor), "w",
                      host::ColdWeights(context.registry, packed),
                      dense.tensor.buffer().bytes() + host::total_bytes(packed), row);
    });
  }
}

void bench_prepare(Context& context, Subject& subject) {
  bench_rearranging(context, subject, "prepare", Layout::canonical, Layout::prepared);
}

void bench_unprepare(Context& context, Subject& subject) {
  bench_rearranging(context, subject, "unprepare", Layout::prepared, Layout::canonical);
}

}  // namespace qc::bench
