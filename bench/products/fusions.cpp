// The fused and grouped matmuls, beside the plain qgemm of the same weights.
#include "cases.hpp"

#include <cmath>
#include <deque>
#include <numeric>

namespace qc::bench {
namespace {

struct Fusion {
  std::string operation;
  std::vector<host::WeightShape> shapes;  // of all the weights together

  [[nodiscard]] bool grouped() const { return operation.starts_with("moe_"); }
  [[nodiscard]] bool gated() const { return operation.ends_with("glu"); }
  [[nodiscard]] bool several() const { return operation == "qgemm_multi"; }
  [[nodiscard]] bool selects() const { return operation == "qgemm_select"; }
};

// Layers of Llama 3 8B, and the experts of Mixtral 8x7B and of Qwen3 30B.
const std::vector<Fusion> fusions{{"qgemm_glu", {{28672, 4096}}},
                                  {"qgemm_multi", {{6144, 4096}}},
                                  {"qgemm_select", {{128256, 4096}}},
                                  {"moe_grouped_qgemm", {{4096, 14336, 8}, {2048, 768, 128}}},
                                  {"moe_grouped_qswiglu", {{28672, 4096, 8}, {1536, 2048, 128}}}};

constexpr host::WeightShape cpu_shape{512, 512};
constexpr int64_t experts_of_other_shapes = 4;
constexpr std::array weight_names{"w0", "w1", "w2"};
constexpr std::array output_names{"y0", "y1", "y2"};

// One case. `parts` are its weights: one matrix, or Q, K and V.
class Fused {
 public:
  Fused(Context& context, const Fusion& fusion, std::deque<Subject>& parts, qc_dtype dtype, int64_t tokens)
      : context_(context), fusion_(fusion), parts_(parts), dtype_(dtype), tokens_(tokens) {}

  [[nodiscard]] Plan plan(const Settings& settings) const {
    for (const auto& [name, value] : settings) {
      if (name == "mode" && value != "swiglu") throw Error(QC_NOT_IMPLEMENTED, "only swiglu can be checked");
    }
    if (fusion_.grouped() && shape().rows % 128 != 0)
      throw Error(QC_NOT_IMPLEMENTED, "experts can be checked only when N is a multiple of 128");
    std::vector<Arg> args{{"dtype", qc_dtype_name(dtype_)}, {fusion_.grouped() ? "C" : "M", all_tokens()}};
    if (fusion_.grouped()) args.emplace_back("block", tokens_);
    std::array<Weights, 3> weights;
    for (size_t i = 0; i < parts_.size(); ++i) {
      weights[i] = parts_[i].descriptor(Layout::prepared);
      args.emplace_back(weight_name(i), weights[i]);
    }
    append_arguments(settings, args);
    return context_.registry.plan(fusion_.operation.c_str(), context_.device, args);
  }

  // Returns the bytes of its activations.
  uint64_t measure(const Plan& plan, Row& row) {
    const Tensor x = parts_[0].activations(dtype_, all_tokens());
    args_.emplace_back(fusion_.grouped() ? "xs" : "x", x);
    add_tensors(plan);
    const host::Stream stream(context_.registry, context_.device);
    const Buffer workspace = context_.registry.allocate(context_.device, plan.workspace_bytes());
    int64_t copies = INT64_MAX;
    for (Subject& part : parts_) copies = std::min(copies, part.copies(Layout::prepared).count());
    const auto enqueue = [&](int64_t copy, double temperature = 1) {
      std::vector<Arg> args = args_;
      for (size_t i = 0; i < parts_.size(); ++i)
        args.emplace_back(weight_name(i), parts_[i].copies(Layout::prepared)[copy]);
      if (fusion_.selects()) args.emplace_back("temperature", temperature);
      plan.run(args, stream.launch(workspace, QC_RUN_CONSTANT_WEIGHTS));
    };

    uint64_t bytes = x.elements() * qc_dtype_bytes(dtype_);
    for (const host::OwnedTensor& output : outputs_) {
      stream.fill(output.buffer().data(), 0xFF, output.buffer().bytes());
      bytes += output.buffer().bytes();
    }
    enqueue(copies - 1, 0);  // At temperature 0 there is no noise to replay.
    stream.synchronize();
    fusion_.selects() ? check_selection() : check_products("before timing", row);
    row.timing = host::time_launches(stream, copies, enqueue, context_.options.sampling);
    if (!fusion_.selects()) check_products("after timing", row);
    return bytes;
  }

 private:
  [[nodiscard]] host::WeightShape shape() const { return parts_[0].shape(); }
  [[nodiscard]] int64_t all_tokens() const { return tokens_ * shape().experts; }
  [[nodiscard]] const char* weight_name(size_t i) const {
    return fusion_.several() ? weight_names.at(i) : "w";
  }

  void add_tensors(const Plan& plan) {
    const char* only_output = fusion_.selects() ? "index" : "y";
    for (size_t i = 0; i < parts_.size(); ++i) {
      const char* name = fusion_.several() ? output_names.at(i) : only_output;
      args_.emplace_back(name, outputs_.emplace_back(context_.registry, plan.shape(name)).view());
    }
    if (!fusion_.grouped()) return;
    std::vector<int32_t> ids(shape().experts);
    std::iota(ids.begin(), ids.end(), 0);
    block_expert_ = host::OwnedTensor(context_.registry, plan.shape("block_expert"));
    block_expert_.buffer().write(ids.data(), block_expert_.buffer().bytes());
    args_.emplace_back("block_expert", block_expert_.view());
  }

  void check_products(const char* when, Row& row) const {
    for (size_t i = 0; i < parts_.size(); ++i) {
      Subject& part = parts_[i];
      const int64_t rows = part.shape().rows;
      const auto expected = [&](int64_t token, int64_t output) {
        const int64_t n = token / tokens_ * rows + output;
        const double sum = part.sum(dtype_, token, n);
        return fusion_.gated() ? sum / (1 + std::exp(-sum)) * part.sum(dtype_, token, n + rows / 2) : sum;
      };
      part.check(outputs_[i], expected, when, row);
    }
  }

  // The weights repeat, so many tokens tie, and a choice is judged by its logit.
  void check_selection() const {
    const host::OwnedTensor& output = outputs_[0];
    const int64_t top_k = output.view().shape[1];
    std::vector<int32_t> chosen(output.view().elements());
    output.buffer().read(chosen.data(), output.buffer().bytes());
    const double tolerance = host::product_tolerance(dtype_, parts_[0].weights(Layout::prepared).view());
    for (const int64_t token : host::sampled_rows(tokens_)) {
      std::vector<double> logits;
      for (int64_t n = 0; n < shape().rows; ++n) logits.push_back(parts_[0].sum(dtype_, token, n));
      std::partial_sort(logits.begin(), logits.begin() + top_k, logits.end(), std::greater<>());
      for (int64_t rank = 0; rank < top_k; ++rank) {
        const int32_t index = chosen[token * top_k + rank];
        if (index >= 0 && index < shape().rows &&
            std::fabs(parts_[0].sum(dtype_, token, index) - logits[rank]) <= tolerance * std::fabs(logits[0]))
          continue;
        throw std::runtime_error("index " + std::to_string(index) + " does not belong in place " +
                                 std::to_string(rank) + " of row " + std::to_string(token));
      }
    }
  }

  Context& context_;
  const Fusion& fusion_;
  std::deque<Subject>& parts_;
  qc_dtype dtype_;
  int64_t tokens_;  // of each expert
  std::deque<host::OwnedTensor> outputs_;
  host::OwnedTensor block_expert_;
  std::vector<Arg> args_;
};

void bench_shape(Context& context, const Fusion& fusion, const std::string& format, host::WeightShape shape) {
  Subject plain(context, format, {shape.experts * shape.rows, shape.cols});
  std::deque<Subject> parts;
  if (fusion.several()) {
    const int64_t key_rows = std::max<int64_t>(shape.rows / 6, 1);
    for (const int64_t rows : {shape.rows - 2 * key_rows, key_rows, key_rows})
      parts.emplace_back(context, format, host::WeightShape{rows, shape.cols});
  } else {
    parts.emplace_back(context, format, shape);
  }
  for (const Settings& settings : context.options.settings) {
    for (const qc_dtype dtype : context.options.dtypes) {
      for (const int64_t tokens : context.options.tokens) {
        Row blank = plain.row(fusion.operation.c_str(), qc_dtype_name(dtype), spell(settings));
        blank.shape = shape;
        blank.tokens = tokens;
        Fused fused(context, fusion, parts, dtype, tokens);
        const auto measure = [&](const Plan& plan, Row& row) {
          count_product(context, plain, tokens, fused.measure(plan, row), row);
          row.baselines["qgemm"] = time_plain_qgemm(context, plain, dtype, tokens);
        };
        run_case(
            context, std::move(blank), [&] { return fused.plan(settings); }, measure);
      }
    }
  }
}

}  // namespace

void bench_fusion(Context& context, const std::string& format, const std::string& operation) {
  const auto fusion = std::ranges::find(fusions, operation, &Fusion::operation);
  if (fusion == fusions.end()) return;
  std::vector<host::WeightShape> shapes = fusion->shapes;
  if (context.options.shapes_given || context.device.type == QC_CPU) {
    shapes = context.options.shapes_given ? context.options.gpu_shapes : std::vector{cpu_shape};
    for (host::WeightShape& shape : shapes) shape.experts = fusion->grouped() ? experts_of_other_shapes : 1;
  }
  for (const host::WeightShape shape : shapes) bench_shape(context, *fusion, format, shape);
}

}  // namespace qc::bench
