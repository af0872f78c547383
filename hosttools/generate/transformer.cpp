#include "generate/transformer.hpp"

namespace qc::generate {
namespace {

constexpr int64_t kMostFusedCandidates = 512;
constexpr int64_t kMostFusedLogits = 1024;

std::string block_name(int64_t layer) { return "blk." + std::to_string(layer) + "."; }

}  // namespace

Transformer::Transformer(const Architecture& architecture, Parameters& parameters, Memory& memory,
                         qc_dtype dtype, Capacity capacity)
    : sizes_(architecture),
      parameters_(parameters),
      memory_(memory),
      dtype_(dtype),
      capacity_(capacity),
      tokens_(capacity.tokens),
      ids_(for_tokens(memory.tensor(QC_I32, {tokens_}))),
      positions_(for_tokens(memory.tensor(QC_I64, {tokens_}))),
      slots_(for_tokens(memory.tensor(QC_I64, {tokens_}))),
      rope_table_(memory.tensor(QC_F32, {capacity.positions, sizes_.rotary})),
      hidden_(&activation("hidden", sizes_.width)),
      spare_(&activation("spare", sizes_.width)),
      normed_(activation("normed", sizes_.width)),
      delta_(activation("delta", sizes_.width)) {
  memory.fill(rope_table_, [this] { return host::encode(sizes_.rope_table(capacity_.positions), QC_F32); });
}

const Tensor& Transformer::for_tokens(Tensor& tensor) {
  tensor.shape[0] = tokens_;
  return *token_tensors_.emplace_back(&tensor);
}

void Transformer::set_tokens(int64_t count) {
  tokens_ = count;
  for (Tensor* tensor : token_tensors_) tensor->shape[0] = count;
}

const Tensor& Transformer::activation(const std::string& name, int64_t width, int64_t rows) {
  const Tensor*& tensor = activations_[name + std::to_string(width)];
  if (tensor == nullptr)
    tensor = &for_tokens(memory_.tensor(dtype_, {rows > 0 ? rows : capacity_.tokens, width}));
  return *tensor;
}

const Tensor& Transformer::by_heads(const Tensor& flat) {
  return for_tokens(memory_.view(flat, {tokens_, flat.shape[1] / sizes_.head_size, sizes_.head_size}));
}

void Transformer::add_norm(Program& program, const std::string& name, const Tensor& out) {
  program.add("rms_norm", {{"x", *hidden_},
                           {"weight", parameters_.vector(name + ".weight", sizes_.width)},
                           {"eps", sizes_.eps},
                           {"residual", has_delta_ ? &delta_ : nullptr},
                           {"residual_out", has_delta_ ? hidden_ : nullptr},
                           {"y", out}});
}

// Every block of the product reads the hidden state, so the sum cannot take its place.
void Transformer::add_normed_product(Program& program, const std::string& norm, const char* operation,
                                     std::vector<Arg> args) {
  std::vector<Arg> fused = args;
  fused.insert(fused.end(), {{"x", *hidden_},
                             {"norm", "rms"},
                             {"norm_weight", parameters_.vector(norm + ".weight", sizes_.width)},
                             {"eps", sizes_.eps},
                             {"x_residual", has_delta_ ? &delta_ : nullptr},
                             {"x_sum", spare_}});
  if (program.try_add(operation, fused)) return std::swap(hidden_, spare_);
  add_norm(program, norm, normed_);
  args.emplace_back("x", normed_);
  program.add(operation, args);
}

void Transformer::add_product(Program& program, Matrix matrix, const Tensor* bias, const Tensor& x,
                              const Tensor& y, Arg activations) {
  if (matrix.packed != nullptr)
    return program.add("qgemm", {{"w", *matrix.packed}, {"x", x}, {"bias", bias}, {"y", y}, activations});
  program.add("linear_epilogue", {{"w", *matrix.dense}, {"x", x}, {"bias", bias}, {"y", y}});
}

void Transformer::add_linear(Program& program, const std::string& name, const Tensor& x, const Tensor& y) {
  add_product(program, parameters_.matrix(name + ".weight", y.shape[1], x.shape[1]),
              parameters_.optional_vector(name + ".bias", y.shape[1]), x, y, program.activations());
}

void Transformer::add_attention(Program& program, int64_t layer, const Sequences& sequences) {
  const std::string block = block_name(layer);
  const Tensor& q = activation("q", sizes_.heads * sizes_.head_size);
  const Tensor& k = activation("k", sizes_.kv_heads * sizes_.head_size);
  const Tensor& v = activation("v", k.shape[1]);
  const Tensor& o = activation("o", q.shape[1]);
  const auto packed = [&](const char* name, const Tensor& y) {
    return parameters_.matrix(block + name + ".weight", y.shape[1], sizes_.width).packed;
  };
  const auto bias = [&](const char* name, const Tensor& y) {
    return parameters_.optional_vector(block + name + ".bias", y.shape[1]);
  };
  const std::array weights{packed("attn_q", q), packed("attn_k", k), packed("attn_v", v)};
  if (std::ranges::count(weights, nullptr) == 0) {
    add_normed_product(program, block + "attn_norm", "qgemm_multi",
                       {{"w0", *weights[0]},
                        {"w1", *weights[1]},
                        {"w2", *weights[2]},
                        {"bias0", bias("attn_q", q)},
                        {"bias1", bias("attn_k", k)},
                        {"bias2", bias("attn_v", v)},
                        {"y0", q},
                        {"y1", k},
                        {"y2", v},
                        program.activations()});
  } else {
    add_norm(program, block + "attn_norm", normed_);
    add_linear(program, block + "attn_q", normed_, q);
    add_linear(program, block + "attn_k", normed_, k);
    add_linear(program, block + "attn_v", normed_, v);
  }

  if (layer == std::ssize(caches_)) {
    const std::vector<int64_t> pages{capacity_.pages, kPageTokens, sizes_.kv_heads, sizes_.head_size};
    caches_.push_back({&memory_.tensor(dtype_, pages), &memory_.tensor(dtype_, pages)});
  }
  const auto [k_cache, v_cache] = caches_[layer];
  const auto head_norm = [&](const char* name) {
    return sizes_.described.has("head_norms") ? &parameters_.vector(block + name, sizes_.head_size) : nullptr;
  };
  program.add("rope_paged_attention", {{"q", by_heads(q)},
                                       {"k", by_heads(k)},
                                       {"v", by_heads(v)},
                                       {"q_norm_weight", head_norm("attn_q_norm.weight")},
                                       {"k_norm_weight", head_norm("attn_k_norm.weight")},
                                       {"eps", sizes_.eps},
                                       {"positions", positions_},
                                       {"cos_sin", rope_table_},
                                       {"interleaved", sizes_.described.has("interleaved_rope")},
                                       {"slot_mapping", slots_},
                                       {"k_cache", *k_cache},
                                       {"v_cache", *v_cache},
                                       {"read_early", true},
                                       {"block_table", sequences.block_table},
                                       {"seq_lens", sequences.lengths},
                                       {"cu_q", sequences.first_tokens},
                                       {"o", by_heads(o)}});
  add_linear(program, block + "attn_output", o, delta_);
  has_delta_ = true;
}

void Transformer::add_feed_forward(Program& program, const std::string& block) {
  const int64_t inner = parameters_.rows_of(block + "ffn_gate.weight");
  const Tensor& gated = activation("gated", inner);
  const bool biased = parameters_.has(block + "ffn_gate.bias") || parameters_.has(block + "ffn_up.bias");
  const qc_weights* both = biased ? nullptr
                                  : parameters_.joined({block + "ffn_gate.weight", block + "ffn_up.weight"},
                                                       {inner, sizes_.width});
  if (both != nullptr) {
    add_normed_product(program, block + "ffn_norm", "qgemm_glu",
                       {{"w", *both}, {"y", gated}, program.activations()});
  } else {
    const Tensor& up = activation("up", inner);
    add_norm(program, block + "ffn_norm", normed_);
    add_linear(program, block + "ffn_gate", normed_, gated);
    add_linear(program, block + "ffn_up", normed_, up);
    const qc_weights* down = parameters_.matrix(block + "ffn_down.weight", sizes_.width, inner).packed;
    const Tensor* bias = parameters_.optional_vector(block + "ffn_down.bias", sizes_.width);
    if (down != nullptr && program.try_add("qgemm", {{"w", *down},
                                                     {"x", gated},
                                                     {"gate", "swiglu"},
                                                     {"x_up", up},
                                                     {"bias", bias},
                                                     {"y", delta_},
                                                     program.activations()}))
      return;
    program.add("glu", {{"a", gated}, {"b", up}, {"y", gated}});
  }
  add_linear(program, block + "ffn_down", gated, delta_);
}

void Transformer::add_router(Program& program, const std::string& block, const Tensor& logits) {
  const Tensor* router =
      parameters_.matrix(block + "ffn_gate_inp.weight", sizes_.experts, sizes_.width).dense;
  if (router == nullptr || parameters_.has(block + "ffn_gate_inp.bias") ||
      tokens_ * sizes_.experts > kMostFusedLogits) {
    add_norm(program, block + "ffn_norm", normed_);
    return add_linear(program, block + "ffn_gate_inp", normed_, logits);
  }
  program.add("rms_norm_linear", {{"x", *hidden_},
                                  {"weight", parameters_.vector(block + "ffn_norm.weight", sizes_.width)},
                                  {"eps", sizes_.eps},
                                  {"w", *router},
                                  {"residual", delta_},
                                  {"residual_out", *spare_},
                                  {"y", normed_},
                                  {"projected", logits}});
  std::swap(hidden_, spare_);
}

// Qwen2's shared expert is a layer of one, weighted by the sigmoid of its router's logit.
void Transformer::add_experts(Program& program, const std::string& block, bool shared) {
  const std::string suffix = shared ? "_shexp.weight" : "_exps.weight";
  const int64_t experts = shared ? 1 : sizes_.experts;
  const int64_t inner = parameters_.rows_of(block + "ffn_gate" + suffix);
  const qc_weights* up = parameters_.joined({block + "ffn_gate" + suffix, block + "ffn_up" + suffix},
                                            {inner, sizes_.width, experts});
  const qc_weights* down = parameters_.joined({block + "ffn_down" + suffix}, {sizes_.width, inner, experts});
  if (up == nullptr || down == nullptr) {
    parameters_.refuse("the experts of " + block +
                       "* must be quantized, with the gate and up matrices in one format that has no planes; "
                       "`quixi quantize` does that");
  }
  const Tensor& logits = activation("router", experts);
  if (shared) {
    add_linear(program, block + "ffn_gate_inp_shexp", normed_, logits);
  } else {
    add_router(program, block, logits);
  }
  program.add("moe_layer", {{"x", normed_},
                            {"logits", logits},
                            {"w_up", *up},
                            {"w_down", *down},
                            {"k", shared ? 1 : sizes_.active_experts},
                            {"scoring", shared ? "sigmoid" : "softmax"},
                            {"renormalize", !shared && sizes_.described.has("renormalizes_experts")},
                            {"out", delta_},
                            program.activations()});
}

void Transformer::add_layers(Program& program, const Sequences& sequences) {
  const Matrix table = parameters_.matrix("token_embd.weight", sizes_.vocabulary, sizes_.width);
  program.add(table.packed != nullptr ? "quantized_embedding" : "embedding_lookup",
              {table.packed != nullptr ? Arg("table", *table.packed) : Arg("table", *table.dense),
               {"ids", ids_},
               {"out", *hidden_}});
  has_delta_ = false;
  for (int64_t layer = 0; layer < sizes_.layers; ++layer) {
    const std::string block = block_name(layer);
    add_attention(program, layer, sequences);
    if (sizes_.experts == 0 || parameters_.has(block + "ffn_gate.weight")) {
      add_feed_forward(program, block);
      continue;
    }
    add_experts(program, block, false);
    if (!sizes_.described.has("shared_expert")) continue;
    add_norm(program, block + "ffn_norm", delta_);  // Only for its sum, which frees delta_.
    add_experts(program, block, true);
  }
  add_norm(program, "output_norm", normed_);
}

Matrix Transformer::head() {
  return parameters_.matrix(parameters_.has("output.weight") ? "output.weight" : "token_embd.weight",
                            sizes_.vocabulary, sizes_.width);
}

const Tensor& Transformer::add_logits(Program& program, int64_t rows) {
  const Tensor& logits = activation("logits", sizes_.vocabulary, rows);
  add_product(program, head(), head_bias(), normed_, logits, {"activations", "auto"});
  return logits;
}

void Transformer::add_sampling(Program& program, const Sampler& sampler, const Tensor& counters,
                               const Tensor& tokens, int64_t logit_rows) {
  std::vector<Arg> args{
      {"temperature", sampler.temperature}, {"seed", sampler.seed}, {"offset", counters}, {"token", tokens}};
  const bool greedy = sampler.temperature == 0;
  const int64_t top_k = sampler.top_k < sizes_.vocabulary ? sampler.top_k : 0;
  if (!greedy) args.insert(args.end(), {{"top_k", top_k}, {"top_p", sampler.top_p}});
  if (!greedy && (sampler.min_p > 0 || top_k > kMostFusedCandidates || (top_k == 0 && sampler.top_p < 1))) {
    args.insert(args.end(), {{"logits", add_logits(program, logit_rows)}, {"min_p", sampler.min_p}});
    return program.add("sample_categorical", args);
  }
  const Matrix matrix = head();
  args.insert(args.end(), {{"h", normed_},
                           {"bias", head_bias()},
                           matrix.packed != nullptr ? Arg("wq", *matrix.packed) : Arg("w", *matrix.dense),
                           {"mode", greedy      ? "argmax"
                                    : top_k > 0 ? "top_p"
                                                : "categorical"}});
  program.add("quantized_lm_head_sample", args);
}

}  // namespace qc::generate
