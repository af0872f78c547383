#include "generate/generator.hpp"

#include <cmath>
#include <deque>

namespace qc::generate {
namespace {

constexpr int64_t kPrefillTokens = 2048;
constexpr int64_t kPrefillTokensWithLogits = 256;  // A row of logits is large.
constexpr int64_t kGpuStepsAtOnce = 8;             // The GPU idles whenever the host reads tokens.

int64_t pages_for(int64_t tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

int64_t longest_sequence(const Request& request, const Architecture& architecture) {
  int64_t longest = 0;
  for (const Tokens& prompt : request.prompts) {
    if (prompt.empty()) throw Error(QC_INVALID_ARGUMENT, "a prompt needs at least one token");
    for (const int32_t id : prompt) {
      if (id >= 0 && id < architecture.vocabulary) continue;
      throw Error(QC_INVALID_ARGUMENT, "the token " + std::to_string(id) + " is outside the vocabulary of " +
                                           std::to_string(architecture.vocabulary));
    }
    longest = std::max(longest, std::ssize(prompt));
  }
  if (request.new_tokens > architecture.context - longest) {
    throw Error(QC_INVALID_ARGUMENT,
                "a prompt of " + std::to_string(longest) + " and " + std::to_string(request.new_tokens) +
                    " new tokens pass the model's context of " + std::to_string(architecture.context));
  }
  return longest + request.new_tokens;
}

// Every length is known, so pages are dealt once. A server would deal them as sequences grow.
std::vector<int32_t> deal_pages(const Request& request) {
  std::vector<int32_t> first{0};
  for (const Tokens& prompt : request.prompts) {
    const int64_t end = first.back() + pages_for(std::ssize(prompt) + request.new_tokens);
    if (end > INT32_MAX) throw Error(QC_INVALID_ARGUMENT, "the cache would have more than 2^31 pages");
    first.push_back(static_cast<int32_t>(end));
  }
  return first;
}

[[noreturn]] void refuse_overflow() {
  throw Error(QC_RUNTIME_ERROR,
              "the activations are not finite; a model that overflows f16 needs --dtype bf16");
}

}  // namespace

Generator::Generator(const Registry& registry, const Checkpoint& checkpoint, Device device, Request request)
    : request_(std::move(request)),
      architecture_(checkpoint),
      batch_(std::ssize(request_.prompts)),
      longest_(longest_sequence(request_, architecture_)),
      chunk_(std::min(longest_ - request_.new_tokens,
                      request_.take_logits ? kPrefillTokensWithLogits : kPrefillTokens)),
      table_width_(pages_for(longest_)),
      first_pages_(deal_pages(request_)),
      memory_(registry, device),
      parameters_(checkpoint, memory_, request_.dtype),
      transformer_(architecture_, parameters_, memory_, request_.dtype,
                   {std::max(chunk_, batch_), longest_, first_pages_.back()}),
      one_{memory_.tensor(QC_I32, {1, table_width_}), memory_.tensor(QC_I32, {1}),
           &memory_.tensor(QC_I32, {2})},
      all_{memory_.tensor(QC_I32, {batch_, table_width_}), memory_.tensor(QC_I32, {batch_}), nullptr},
      counters_(memory_.tensor(QC_U32, {batch_})),
      sampled_(memory_.tensor(QC_I32, {device.type == QC_CUDA ? kGpuStepsAtOnce : 1, batch_})),
      status_(memory_.tensor(QC_U32, {1})),
      prefill_(memory_, request_.reads_prompts_in_int8 ? "int8" : "auto"),
      decode_(memory_) {
  const int64_t logit_rows = request_.take_logits ? std::max(chunk_, batch_) : batch_;
  transformer_.set_tokens(chunk_);
  transformer_.add_layers(prefill_, one_);
  if (request_.take_logits) logits_ = &transformer_.add_logits(prefill_, logit_rows);
  transformer_.set_tokens(batch_);
  transformer_.add_layers(decode_, all_);
  transformer_.add_sampling(decode_, request_.sampler, counters_, transformer_.ids(), logit_rows);
  parameters_.finish(architecture_.described);
  workspace_ = &memory_.tensor(
      QC_U8, {static_cast<int64_t>(std::max(prefill_.workspace_bytes(), decode_.workspace_bytes()))});
  memory_.fill(status_, [] { return host::Bytes(sizeof(uint32_t)); });
}

void Generator::load() {
  memory_.commit();
  for (int64_t sequence = 0; sequence < batch_; ++sequence) {
    for (int64_t page = first_pages_[sequence]; page < first_pages_[sequence] + table_width_; ++page)
      block_table_.push_back(page < first_pages_[sequence + 1] ? static_cast<int32_t>(page) : -1);
  }
  write(all_.block_table, block_table_);
  step_.emplace(memory_.stream(), [this] { decode_.run(launch()); });
}

// Loading has finished, so no earlier work writes the weights.
Launch Generator::launch() const {
  Launch launch(memory_.stream().handle(), workspace_->data, workspace_->elements(), QC_RUN_CONSTANT_WEIGHTS);
  launch.status = static_cast<uint32_t*>(status_.data);
  return launch;
}

host::Bytes Generator::read(const Tensor& from) const {
  host::Bytes bytes(from.elements() * qc_dtype_bytes(from.dtype));
  memory_.stream().copy(bytes.data(), from.data, bytes.size());
  memory_.stream().synchronize();
  return bytes;
}

void Generator::check_status() const {
  if (read(status_) != host::Bytes(sizeof(uint32_t))) refuse_overflow();
}

int64_t Generator::slot_of(int64_t sequence, int64_t position) const {
  return block_table_[sequence * table_width_ + position / kPageTokens] * kPageTokens +
         position % kPageTokens;
}

void Generator::prefill_chunk(int64_t sequence, int64_t begin, int64_t end) {
  const Tokens ids(request_.prompts[sequence].begin() + begin, request_.prompts[sequence].begin() + end);
  const std::vector table(block_table_.begin() + sequence * table_width_,
                          block_table_.begin() + (sequence + 1) * table_width_);
  const std::vector length{static_cast<int32_t>(end)};
  const std::vector bounds{0, static_cast<int32_t>(end - begin)};
  std::vector<int64_t> positions;
  std::vector<int64_t> slots;
  for (int64_t position = begin; position < end; ++position) {
    positions.push_back(position);
    slots.push_back(slot_of(sequence, position));
  }
  write(transformer_.ids(), ids);
  write(transformer_.positions(), positions);
  write(transformer_.slots(), slots);
  write(one_.block_table, table);
  write(one_.lengths, length);
  write(*one_.first_tokens, bounds);
  transformer_.set_tokens(end - begin);
  prefill_.run(launch());
  check_status();
  if (logits_ == nullptr) return;
  const std::vector<float> logits = host::decode(read(*logits_), request_.dtype);
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) refuse_overflow();
  request_.take_logits(logits);
}

void Generator::prefill() {
  for (int64_t sequence = 0; sequence < batch_; ++sequence) {
    const int64_t length = std::ssize(request_.prompts[sequence]);
    for (int64_t begin = 0; begin < length; begin += chunk_)
      prefill_chunk(sequence, begin, std::min(begin + chunk_, length));
  }
}

Generator::Step Generator::step_after(int64_t done) const {
  Step step;
  for (int64_t i = 0; i < batch_; ++i) {
    step.lengths.push_back(static_cast<int32_t>(std::ssize(request_.prompts[i]) + done));
    step.positions.push_back(step.lengths[i] - 1);
    step.slots.push_back(slot_of(i, step.positions[i]));
    step.counters.push_back(static_cast<uint32_t>(done * batch_ + i));
  }
  return step;
}

// A step leaves its tokens where the next one reads them, so the host need not wait in between.
Tokens Generator::run_steps(int64_t done, int64_t count) {
  std::deque<Step> steps;
  for (int64_t i = 0; i < count; ++i) {
    const Step& step = steps.emplace_back(step_after(done + i));
    write(transformer_.positions(), step.positions);
    write(transformer_.slots(), step.slots);
    write(all_.lengths, step.lengths);
    write(counters_, step.counters);
    step_->launch();
    memory_.stream().copy(static_cast<int32_t*>(sampled_.data) + i * batch_, transformer_.ids().data,
                          batch_ * sizeof(int32_t));
  }
  Tokens tokens(count * batch_);
  std::memcpy(tokens.data(), read(sampled_).data(), tokens.size() * sizeof(int32_t));
  return tokens;
}

// The first step takes each prompt's last token again, so that prefill needs no path of its own to the head.
std::vector<Tokens> Generator::decode() {
  transformer_.set_tokens(batch_);
  Tokens last;
  for (const Tokens& prompt : request_.prompts) last.push_back(prompt.back());
  write(transformer_.ids(), last);
  std::vector<Tokens> results(batch_);
  std::vector<bool> ended(batch_);
  const int64_t at_once = sampled_.shape[0];
  for (int64_t done = 0; done < request_.new_tokens && std::ranges::count(ended, true) < batch_;
       done += at_once) {
    const Tokens tokens = run_steps(done, std::min(at_once, request_.new_tokens - done));
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      if (ended[i % batch_]) continue;
      if (tokens[i] < 0) refuse_overflow();
      results[i % batch_].push_back(tokens[i]);
      ended[i % batch_] = !request_.ignore_end && architecture_.end_tokens.contains(tokens[i]);
    }
  }
  check_status();
  return results;
}

}  // namespace qc::generate
