// Continues a batch of prompts: each is prefilled alone, and then all decode together, a graph for each step.
#pragma once

#include "generate/transformer.hpp"

#include <optional>

namespace qc::generate {

using Tokens = std::vector<int32_t>;

struct Request {
  std::vector<Tokens> prompts;
  int64_t new_tokens = 0;
  Sampler sampler{};
  bool ignore_end = false;
  qc_dtype dtype = QC_F16;
  bool reads_prompts_in_int8 = false;
  // If set, it is given the logits of every token of the prompts, some whole rows at a time.
  std::function<void(std::span<const float>)> take_logits{};
};

class Generator {
 public:
  // Checks the model and the request, and plans everything. Nothing is read or allocated yet.
  Generator(const Registry& registry, const Checkpoint& checkpoint, Device device, Request request);

  [[nodiscard]] uint64_t memory_bytes() const { return memory_.bytes(); }

  // In this order.
  void load();
  void prefill();
  // The new tokens of each prompt, up to and with an end token.
  std::vector<Tokens> decode();

 private:
  // What a step needs for each sequence.
  struct Step {
    std::vector<int64_t> positions, slots;
    std::vector<int32_t> lengths;
    std::vector<uint32_t> counters;
  };

  template <class T>
  void write(const Tensor& to, const std::vector<T>& values) const {
    memory_.stream().copy(to.data, values.data(), values.size() * sizeof(T));
  }
  [[nodiscard]] host::Bytes read(const Tensor& from) const;
  void prefill_chunk(int64_t sequence, int64_t begin, int64_t end);
  [[nodiscard]] Step step_after(int64_t done) const;
  Tokens run_steps(int64_t done, int64_t count);
  [[nodiscard]] int64_t slot_of(int64_t sequence, int64_t position) const;
  [[nodiscard]] Launch launch() const;
  void check_status() const;

  Request request_;
  Architecture architecture_;
  int64_t batch_;
  int64_t longest_;  // with its new tokens
  int64_t chunk_;
  int64_t table_width_;
  std::vector<int32_t> first_pages_;  // and then the count of all
  std::vector<int32_t> block_table_;
  Memory memory_;
  Parameters parameters_;
  Transformer transformer_;
  Sequences one_;
  Sequences all_;
  const Tensor& counters_;
  const Tensor& sampled_;  // [steps between two looks by the host, sequence]
  const Tensor& status_;
  const Tensor* logits_ = nullptr;
  const Tensor* workspace_ = nullptr;
  Program prefill_;
  Program decode_;
  std::optional<host::Graph> step_;
};

}  // namespace qc::generate
