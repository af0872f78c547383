// Writes a model's logits as f32: for a prompt, then for single tokens, then for three sequences at once.
#include <llama-cpp.h>

#include <boost/program_options.hpp>
#include <fstream>
#include <iostream>

namespace {

namespace options = boost::program_options;
constexpr int prompt_length = 40, steps = 4, sequences = 3;

template <class Pointer>
Pointer* need(Pointer* pointer, const std::string& what) {
  if (pointer == nullptr) throw std::runtime_error("there is no " + what);
  return pointer;
}

class Session {
 public:
  explicit Session(const options::variables_map& given) {
    std::vector<ggml_backend_dev_t> devices;
    for (const std::string& name : given["device"].as<std::vector<std::string>>()) {
      if (name != "CPU") devices.push_back(need(ggml_backend_dev_by_name(name.c_str()), name));
    }
    devices.push_back(nullptr);
    const llama_model_tensor_buft_override experts[] = {{"_exps", ggml_backend_cpu_buffer_type()}, {}};
    llama_model_params loading = llama_model_default_params();
    loading.devices = devices.data();
    loading.use_extra_bufts = false;  // Stock's repacked CPU kernels stop at DeepSeek's batched weights.
    loading.n_gpu_layers = given["layers"].as<int>();
    if (given.contains("cpu-experts")) loading.tensor_buft_overrides = experts;
    model_.reset(
        need(llama_model_load_from_file(given["model"].as<std::string>().c_str(), loading), "model"));
    llama_context_params running = llama_context_default_params();
    running.n_ctx = 256 * sequences;
    running.n_batch = 64;
    running.n_ubatch = given["micro-batch"].as<int>();
    running.kv_unified = given.contains("unified");
    running.n_seq_max = sequences;
    running.n_threads = running.n_threads_batch = 1;
    context_.reset(need(llama_init_from_model(model_.get(), running), "context"));
    if (!given.contains("lora")) return;
    llama_adapter_lora* adapter =
        need(llama_adapter_lora_init(model_.get(), given["lora"].as<std::string>().c_str()), "adapter");
    float scale = 1;
    llama_set_adapters_lora(context_.get(), &adapter, 1, &scale);
  }

  // `length` tokens for each of the first `count` sequences.
  void decode(int count, int length, std::ostream& out) {
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model_.get()));
    const std::unique_ptr<llama_batch_ext, decltype(&llama_batch_ext_free)> batch(
        llama_batch_ext_init(context_.get()), llama_batch_ext_free);
    for (int i = 0; i < count * length; ++i) {
      const int sequence = i / length;
      const llama_pos first = llama_memory_seq_pos_max(llama_get_memory(context_.get()), sequence) + 1,
                      at = first + i % length;
      const llama_pos positions[] = {at, at, at, 0};  // M-RoPE reads four.
      llama_batch_ext_add_token(batch.get(), sequence, (37 * at + 11 * sequence) % vocabulary);
      llama_batch_ext_set_pos(batch.get(), i, positions);
      llama_batch_ext_set_output_logits(batch.get(), i, true);
    }
    const int status = llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get());
    if (status != 0) throw std::runtime_error("llama_process gave " + std::to_string(status));
    for (int i = 0; i < count * length; ++i)
      out.write(reinterpret_cast<const char*>(llama_get_logits_ith(context_.get(), i)),
                vocabulary * sizeof(float));
  }

  [[nodiscard]] std::vector<uint8_t> state() const {
    std::vector<uint8_t> bytes(llama_state_get_size(context_.get()));
    bytes.resize(llama_state_get_data(context_.get(), bytes.data(), bytes.size()));
    return bytes;
  }

  void restore(const std::vector<uint8_t>& state) {
    llama_state_set_data(context_.get(), state.data(), state.size());
  }
  void save(const std::string& path) const { llama_model_save_to_file(model_.get(), path.c_str()); }

 private:
  llama_model_ptr model_;
  llama_context_ptr context_;
};

void run(const options::variables_map& given) {
  std::ofstream out(given["out"].as<std::string>(), std::ios::binary);
  auto session = std::make_unique<Session>(given);
  session->decode(1, prompt_length, out);
  if (given.contains("save")) session->save(given["save"].as<std::string>());
  for (int step = 0; step < steps; ++step) {
    if (given.contains("reload")) {
      const std::vector<uint8_t> state = session->state();
      session.reset();
      session = std::make_unique<Session>(given);
      session->restore(state);
    }
    session->decode(1, 1, out);
  }
  for (int step = 0; step < steps; ++step) session->decode(sequences, 1, out);
}

}  // namespace

int main(int count, char** words) {
  options::options_description known;
  known.add_options()("model", options::value<std::string>()->required())(
      "out", options::value<std::string>()->required())(
      "device", options::value<std::vector<std::string>>()->required())(
      "layers", options::value<int>()->default_value(99))("lora", options::value<std::string>())(
      "micro-batch", options::value<int>()->default_value(64))("unified", "keeps all sequences in one cache")(
      "cpu-experts", "keeps them in host memory")("save", options::value<std::string>(),
                                                  "writes the model there, after the prompt")(
      "reload", "frees the model before each step, and restores the state");
  try {
    options::variables_map given;
    options::store(options::parse_command_line(count, words, known), given);
    options::notify(given);
    ggml_backend_load_all_from_path(std::getenv("LLAMA_CPP_PROGRAMS"));
    run(given);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
