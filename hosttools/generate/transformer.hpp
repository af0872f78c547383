// The model's arithmetic, as operations added to a Program.
#pragma once

#include "generate/architecture.hpp"
#include "generate/parameters.hpp"
#include "generate/program.hpp"

namespace qc::generate {

inline constexpr int64_t kPageTokens = 16;

struct Sampler {
  double temperature = 0;  // 0 is greedy
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  int64_t seed = 0;
};

// Which pages hold each sequence of a batch, and how long it is with the new tokens.
struct Sequences {
  const Tensor& block_table;
  const Tensor& lengths;
  const Tensor* first_tokens;  // cu_q; null when each has one new token
};

class Transformer {
 public:
  struct Capacity {
    int64_t tokens;  // in one pass
    int64_t positions;
    int64_t pages;
  };

  Transformer(const Architecture& architecture, Parameters& parameters, Memory& memory, qc_dtype dtype,
              Capacity capacity);

  // Shortens every tensor that has a row for each token. A program serves up to as many as it was planned
  // with.
  void set_tokens(int64_t count);

  void add_layers(Program& program, const Sequences& sequences);
  // These two follow the layers. `rows` is the most that any program will ask for.
  const Tensor& add_logits(Program& program, int64_t rows);
  void add_sampling(Program& program, const Sampler& sampler, const Tensor& counters, const Tensor& tokens,
                    int64_t logit_rows);

  // The inputs of a pass.
  [[nodiscard]] const Tensor& ids() const { return ids_; }
  [[nodiscard]] const Tensor& positions() const { return positions_; }
  [[nodiscard]] const Tensor& slots() const { return slots_; }

 private:
  // A value for each token, made when it is first named.
  const Tensor& activation(const std::string& name, int64_t width, int64_t rows = 0);
  const Tensor& by_heads(const Tensor& flat);
  const Tensor& for_tokens(Tensor& tensor);
  Matrix head();
  const Tensor* head_bias() { return parameters_.optional_vector("output.bias", sizes_.vocabulary); }

  void add_norm(Program& program, const std::string& name, const Tensor& out);
  void add_normed_product(Program& program, const std::string& norm, const char* operation,
                          std::vector<Arg> args);
  void add_product(Program& program, Matrix matrix, const Tensor* bias, const Tensor& x, const Tensor& y,
                   Arg activations);
  void add_linear(Program& program, const std::string& name, const Tensor& x, const Tensor& y);
  void add_attention(Program& program, int64_t layer, const Sequences& sequences);
  void add_feed_forward(Program& program, const std::string& block);
  void add_router(Program& program, const std::string& block, const Tensor& logits);
  void add_experts(Program& program, const std::string& block, bool shared);

  const Architecture& sizes_;
  Parameters& parameters_;
  Memory& memory_;
  qc_dtype dtype_;
  Capacity capacity_;
  int64_t tokens_;
  std::vector<Tensor*> token_tensors_;
  std::map<std::string, const Tensor*> activations_;
  std::vector<std::array<const Tensor*, 2>> caches_;
  const Tensor& ids_;
  const Tensor& positions_;
  const Tensor& slots_;
  const Tensor& rope_table_;
  // Each block writes `delta_`, which the next norm adds to `hidden_`.
  const Tensor* hidden_;
  const Tensor* spare_;
  const Tensor& normed_;
  const Tensor& delta_;
  bool has_delta_ = false;
};

}  // namespace qc::generate
