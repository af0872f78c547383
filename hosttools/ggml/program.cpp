#include "program.hpp"

#include <bit>
#include <utility>

#include "weights.hpp"

namespace qc::ggml {
namespace {

// A plan serves a range of batch sizes, and its workspace grows with that.
constexpr uint64_t least_bound = 64;

// All that a plan depends on.
std::string plan_key(const Call& call, Args args) {
  std::string key = call.operation;
  for (const qc_arg& arg : std::span(args.data(), args.size())) {
    key += cat(" ", arg.name, "=");
    if (arg.kind == QC_ARG_INT) key += cat(arg.value.integer);
    if (arg.kind == QC_ARG_FLOAT) key += hexadecimal(std::bit_cast<uint64_t>(arg.value.real));
    if (arg.kind == QC_ARG_STRING) key += arg.value.string;
    if (const qc_tensor* tensor = arg.value.tensor; arg.kind == QC_ARG_TENSOR)
      key += cat(tensor->dtype, ",", tensor->rank > 1 && !call.weights.empty() ? tensor->shape[1] : 0);
    if (const qc_weights* weights = arg.value.weights; arg.kind == QC_ARG_WEIGHTS)
      key += cat(weights->format, ",", weights->experts, ",", weights->rows, ",", weights->cols);
  }
  return key;
}

void count_launch(const char* operation) {
  struct Counts {
    std::mutex mutex;
    std::map<std::string, uint64_t> of;
    ~Counts() {
      for (const auto& [name, count] : of) say(cat("launched ", name, " ", count));
    }
  };
  static Counts counts;
  const std::lock_guard lock(counts.mutex);
  ++counts.of[operation];
}

// Calls holds(bytes) with all that a program depends on, a node at a time, until that is false.
template <class Holds>
bool all_facts_of(const ggml_cgraph& graph, Holds holds) {
  std::string facts;
  const auto add = [&](const auto&... values) {
    (facts.append(std::string_view(reinterpret_cast<const char*>(&values),
                                   reinterpret_cast<const char*>(&values + 1))),
     ...);
  };
  return std::ranges::all_of(std::span(graph.nodes, graph.n_nodes), [&](const ggml_tensor* node) {
    facts.clear();
    add(graph.uid == 0, graph.n_nodes, node, node->op, node->op_params, node->flags, node->type, node->data,
        node->ne, node->nb, use_count(graph, node));
    for (const ggml_tensor* source : node->src) {
      if (source != nullptr) add(source, source->type, source->data, source->ne, source->nb);
    }
    return holds(facts);
  });
}

void compute(const Stream& stream, ggml_cgraph graph) {
  if (const ggml_status status = ggml_backend_graph_compute_async(stream.stock(), &graph);
      status != GGML_STATUS_SUCCESS)
    throw Error(QC_RUNTIME_ERROR,
                cat(ggml_backend_name(stream.stock()), ": ", ggml_status_to_string(status)));
}

// Stock captures a graph that it has seen unchanged, which it cannot do inside our capture. So the nodes that
// we capture follow one that does nothing and always changes.
ggml_tensor* ever_changing_node() {
  thread_local ggml_tensor node{};
  static std::atomic<int32_t> changes = 0;
  node.op_params[0] = ++changes;
  return &node;
}

}  // namespace

bool is_to_be_prepared(const ggml_tensor& weights) {
  const State state = state_of(weights);
  return state == State::prepared || (state == State::untouched && is_constant(weights));
}

Launcher::Launcher(const Call& call, Device device, Plans& plans, const Buffer& scratch)
    : operation_(call.operation), starts_afresh_(call.starts_afresh), args_(call.attributes) {
  for (const Call::Operand& operand : call.operands) {
    tensors_.emplace_back(operand.view).device = device;
    args_.emplace_back(operand.name, tensors_.back());
  }
  for (const Call::ScratchOperand& operand : call.scratch) {
    tensors_.emplace_back(operand.view).device = device;
    tensors_.back().data = static_cast<char*>(scratch.data()) + operand.offset;
    args_.emplace_back(operand.name, tensors_.back());
  }
  for (const Call::WeightsOperand& operand : call.weights) add_weights(operand, device);
  // An expert gets too few tokens for int8 to pay, and it needs prepared weights.
  const bool may_be_int8 = call.is_product && flags_ != 0 && call.bound == std::string_view("M");
  const bool is_int8 = may_be_int8 && std::ranges::all_of(call.weights, [&](const auto& each) {
                         return takes_int8(*each.source, call.tokens);
                       });
  if (call.is_product) args_.emplace_back("activations", is_int8 ? "int8" : "bf16");
  std::vector<Arg> planned = args_;
  if (call.bound != nullptr)
    planned.emplace_back(call.bound,
                         std::max(std::bit_ceil(static_cast<uint64_t>(call.tokens)), least_bound));
  const std::string key = plan_key(call, planned);
  if (!plans.contains(key)) plans.emplace(key, registry().plan(operation_, device, planned));
  plan_ = &plans.at(key);
}

void Launcher::add_weights(const Call::WeightsOperand& operand, Device device) {
  const bool is_prepared = is_to_be_prepared(*operand.source);
  if (!is_prepared) flags_ = 0;
  Weights& weights = weights_.emplace_back(
      describe_weights(*operand.source, device, is_prepared ? Layout::prepared : Layout::canonical));
  args_.emplace_back(operand.name, weights);
  if (operand.tensor_scale == nullptr) return;
  tensors_.emplace_back(registry().plane_shape(weights, "tensor_scale")).data = operand.tensor_scale->data;
  weights.planes = &planes_.emplace_back("tensor_scale", tensors_.back());
  weights.plane_count = 1;
}

void Launcher::launch(const Stream& stream, const Buffer& workspace) const {
  if (starts_afresh_) stream.end_overlap();
  Launch launch(stream.handle(), workspace.data(), workspace.bytes(), flags_);
  launch.next_weights = next_weights_;
  plan_->run(args_, launch);
  if (is_under_test()) count_launch(operation_);
}

Program::Program(const ggml_cgraph& graph, const std::vector<Call>& calls,
                 std::vector<std::unique_ptr<Launcher>> launchers, const Stream& stream, Memory memory)
    : stream_(stream), workspace_(memory.workspace), uid_(graph.uid) {
  all_facts_of(graph, [&](const std::string& facts) { return !facts_.emplace_back(facts).empty(); });
  std::pmr::monotonic_buffer_resource pool;
  std::pmr::unordered_map<const ggml_tensor*, std::pmr::vector<size_t>> calls_of(graph.n_nodes, &pool);
  for (size_t i = 0; i < calls.size(); ++i) {
    for (const ggml_tensor* node : calls[i].nodes) calls_of[node].push_back(i);
  }
  Nodes waiting;
  for (ggml_tensor* node : std::span(graph.nodes, graph.n_nodes)) {
    const auto found = calls_of.find(node);
    if (found == calls_of.end()) {
      waiting.push_back(node);
      continue;
    }
    for (const size_t call : found->second) {
      if (launchers[call] == nullptr) continue;
      if (const ggml_tensor* rope = calls[call].angles_of) {
        void* table = static_cast<char*>(memory.scratch.data()) + calls[call].scratch[0].offset;
        waiting.push_back(angle_nodes_.emplace_back(*rope, memory.unit_pairs, table).node());
      }
      add_stock_nodes(std::exchange(waiting, {}));
      add_step({std::move(launchers[call]), {}});
    }
  }
  add_stock_nodes(std::move(waiting));
}

// Only stock knows whether its MUL_MAT_ID waits on the host, which no capture may.
void Program::add_stock_nodes(Nodes nodes) {
  if (std::ranges::none_of(nodes, [](const ggml_tensor* node) { return does_work(*node, Purpose::run); }))
    return;
  if (std::ranges::count(nodes, GGML_OP_MUL_MAT_ID, &ggml_tensor::op) == 0) {
    nodes.insert(nodes.begin(), nullptr);  // for ever_changing_node()
    return add_step({nullptr, std::move(nodes)});
  }
  pieces_.push_back({{}, true});
  pieces_.back().steps.push_back({nullptr, std::move(nodes)});
}

void Program::add_step(Step step) {
  if (step.launcher != nullptr && step.launcher->has_weights()) {
    if (last_product_ != nullptr) last_product_->precede(*step.launcher);
    last_product_ = step.launcher.get();
  }
  if (pieces_.empty() || pieces_.back().is_stocks) pieces_.emplace_back();
  pieces_.back().steps.push_back(std::move(step));
}

bool Program::runs(const ggml_cgraph& graph) {
  auto known = facts_.begin();
  const auto is_known = [&](const std::string& facts) { return facts == *known++; };
  if ((graph.uid == 0 || graph.uid != uid_) && !all_facts_of(graph, is_known)) return false;
  uid_ = graph.uid;
  return true;
}

void Program::enqueue(Piece& piece) {
  for (Step& step : piece.steps) {
    if (step.launcher != nullptr) {
      step.launcher->launch(stream_, workspace_);
      continue;
    }
    if (!piece.is_stocks) step.stock_nodes.front() = ever_changing_node();
    compute(stream_, part_of(*graph_, step.stock_nodes));
  }
}

void Program::run(const ggml_cgraph& graph) {
  graph_ = &graph;
  for (Piece& piece : pieces_) {
    piece.replay ? piece.replay() : enqueue(piece);
    // Afterwards, so that the GPU has work meanwhile.
    if (has_run_ && !piece.is_stocks && !piece.replay)
      piece.replay = stream_.record([this, &piece] { enqueue(piece); });
  }
  has_run_ = true;
}

}  // namespace qc::ggml
