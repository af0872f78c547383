#include "executor.hpp"

#include <bit>
#include <unordered_set>
#include <utility>

#include "attention.hpp"
#include "patterns.hpp"
#include "weights.hpp"

namespace qc::ggml {
namespace {

// Far more than the splits of any model. It bounds the memory of a host whose graphs never repeat.
constexpr size_t most_splits = 1024;

// A server goes back and forth among a few sizes of batch, and each change would otherwise cost a new
// capture.
constexpr size_t programs_per_split = 8;

std::unordered_set<const ggml_tensor*> nodes_of(const std::vector<Call>& calls) {
  std::unordered_set<const ggml_tensor*> all;
  for (const Call& call : calls) all.insert(call.nodes.begin(), call.nodes.end());
  return all;
}

// Generous, since growing it drops every program.
uint64_t scratch_bytes(const std::vector<Call>& calls) {
  uint64_t bytes = 256 << 10;
  for (const Call& call : calls) {
    for (const Call::ScratchOperand& each : call.scratch) bytes = std::max(bytes, each.offset + each.bytes());
  }
  return std::bit_ceil(bytes);
}

// Stable, so that each node still follows its sources.
void move_together(std::span<ggml_tensor*> nodes, const Call& call) {
  const auto is_member = [&](const ggml_tensor* node) { return std::ranges::count(call.nodes, node) != 0; };
  const auto first = std::ranges::find_if(nodes, is_member);
  auto end = first;
  for (size_t left = call.nodes.size(); left > 0; ++end) left -= is_member(*end) ? 1 : 0;
  std::stable_partition(first, end, is_member);
}

// Attention may take over all between it and Q, K and V, so its result must not get their memory.
void keep_until_attention(std::span<ggml_tensor*> nodes, const std::vector<Call>& calls,
                          ggml_backend_graph_optimize_params& allocator) {
  std::unordered_map<const ggml_tensor*, const Call*> ending_at;
  for (const Call& call : calls) ending_at[call.nodes.back()] = &call;
  const Call* last = nullptr;
  for (ggml_tensor* node : nodes) {
    if (const auto found = ending_at.find(node); found != ending_at.end()) last = found->second;
    if (last == nullptr || !is_attention(*node)) continue;
    for (const Call::Operand& operand : std::exchange(last, nullptr)->operands) {
      if (operand.is_output) allocator.add_alloc_dep(allocator.user_data, operand.source, node);
    }
  }
}

}  // namespace

Executor::Executor(WrappedDevice& device, ggml_backend_t stock)
    : device_(device), stream_(stock, device.device), unit_pairs_(make_unit_pairs(device.device)) {
  device_.streams.insert(&stream_);
}

Executor::~Executor() {
  stream_.synchronize();
  device_.streams.erase(&stream_);
}

std::vector<Call> Executor::find_own_calls(const Graph& graph) const {
  return find_calls(graph, [&](const ggml_tensor& node) {
    if (node.op == GGML_OP_FLASH_ATTN_EXT)
      return device_.device.type == QC_CPU || is_under_test() || is_quicker_attention(node, device_.gpu);
    const ggml_tensor& weights = *node.src[0];
    if (!device_.holds(weights)) return false;
    const bool is_quicker =
        graph.purpose() == Purpose::run ? is_to_be_prepared(weights) : is_constant(weights);
    return is_quicker || !ggml_backend_dev_supports_op(device_.stock, &node);
  });
}

void Executor::arrange(ggml_cgraph& graph, ggml_backend_graph_optimize_params& allocator) const {
  const std::shared_lock lock(layout_mutex());
  const std::span nodes(graph.nodes, graph.n_nodes);
  const Graph found(graph, Purpose::arrange);
  const std::vector<Call> calls = find_own_calls(found);
  for (const Call& call : calls) {
    if (!found.are_adjacent(call.nodes)) move_together(nodes, call);
    for (const Call::WeightsOperand& weights : call.weights) note_taken(*weights.source);
    for (const Call::Operand& operand : call.operands) {
      const bool is_at_risk = call.nodes.size() > 1 && !operand.is_output && !is_constant(*operand.source);
      const bool may_be_overwritten = !call.weights.empty() && std::string_view(operand.name) == "residual";
      if (is_at_risk && !may_be_overwritten)
        allocator.add_alloc_dep(allocator.user_data, operand.source, call.nodes.back());
    }
  }
  keep_until_attention(nodes, calls, allocator);
  // Stock sees only its own runs of nodes, or it would move others in among ours.
  const auto optimize = stock()->iface.graph_optimize;
  const auto is_ours = [ours = nodes_of(calls)](const ggml_tensor* node) { return ours.contains(node); };
  for (auto begin = nodes.begin(); optimize != nullptr && begin != nodes.end();) {
    const auto end = std::find_if(begin, nodes.end(), std::cref(is_ours));
    ggml_cgraph run = part_of(graph, {begin, end});
    if (run.n_nodes > 0) optimize(stock(), &run, &allocator);
    begin = std::find_if_not(end, nodes.end(), std::cref(is_ours));
  }
}

std::unique_ptr<Program> Executor::compile(const ggml_cgraph& graph, Changes& changes) {
  const Graph found(graph, Purpose::run);
  const std::vector<Call> calls = find_own_calls(found);
  std::vector<std::unique_ptr<Launcher>> launchers;
  uint64_t workspace_bytes = 0;
  reserve(scratch_, scratch_bytes(calls));
  for (const Call& call : calls) {
    Nodes* fate = &changes.to_prepare;
    try {
      launchers.push_back(std::make_unique<Launcher>(call, device_.device, plans_, scratch_));
      workspace_bytes = std::max(workspace_bytes, launchers.back()->workspace_bytes());
    } catch (const Error& error) {
      if (std::ranges::none_of(call.weights,
                               [](const auto& each) { return is_to_be_prepared(*each.source); }))
        throw;
      say(cat("leaving a product to ", ggml_backend_name(stock()), ": ", error.what()));
      fate = &changes.to_keep_canonical;
    }
    for (const Call::WeightsOperand& weights : call.weights) {
      const bool is_done = fate == &changes.to_prepare && state_of(*weights.source) == State::prepared;
      if (!is_done && is_to_be_prepared(*weights.source)) fate->push_back(weights.source);
    }
  }
  const auto ours = nodes_of(calls);
  for (ggml_tensor* node : found.working()) {
    if (ours.contains(node)) continue;
    if (needs_keeping(*node)) changes.to_keep_canonical.push_back(node);
    for (ggml_tensor* source : node->src) {
      if (source != nullptr && needs_keeping(*source)) changes.to_keep_canonical.push_back(source);
    }
  }
  if (!changes.to_prepare.empty() || !changes.to_keep_canonical.empty()) return nullptr;

  for (const Call& call : calls) {
    for (const Call::WeightsOperand& weights : call.weights) note_taken(*weights.source);
  }
  report_share(device_);
  reserve(workspace_, workspace_bytes);
  return std::make_unique<Program>(graph, calls, std::move(launchers), stream_,
                                   Program::Memory{workspace_, scratch_, unit_pairs_});
}

void Executor::reserve(Buffer& buffer, uint64_t bytes) {
  if (bytes <= buffer.bytes()) return;
  stream_.synchronize();
  programs_.clear();  // Their graphs have its address.
  buffer = {};
  buffer = registry().allocate(device_.device, bytes);
}

Program* Executor::find_program(const ggml_cgraph& graph) {
  auto& recent = programs_[graph.nodes[0]];
  const auto found = std::ranges::find_if(recent, [&](const auto& program) { return program->runs(graph); });
  if (found == recent.end()) return nullptr;
  recent.splice(recent.begin(), recent, found);
  return found->get();
}

void Executor::run(const ggml_cgraph& graph) {
  if (graph.n_nodes == 0) return;
  for (;;) {
    Changes changes;
    {
      const std::shared_lock lock(layout_mutex());
      if (std::exchange(epoch_, device_.epoch) != device_.epoch || programs_.size() > most_splits)
        programs_.clear();
      if (Program* known = find_program(graph)) return known->run(graph);
      if (std::unique_ptr<Program> program = compile(graph, changes)) {
        program->run(graph);
        // Only now, so that the GPU has work while an old one's CUDA graphs are destroyed.
        auto& recent = programs_[graph.nodes[0]];
        recent.push_front(std::move(program));
        if (recent.size() > programs_per_split) recent.pop_back();
        return;
      }
    }
    const std::unique_lock lock(layout_mutex());
    for (const ggml_tensor* tensor : changes.to_keep_canonical) keep_canonical(*tensor);
    Buffer staging;
    for (const ggml_tensor* tensor : changes.to_prepare) prepare(*tensor, staging);
  }
}

}  // namespace qc::ggml
