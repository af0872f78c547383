// A graph that is ready to run: our launches, and between them runs of nodes for stock.
#pragma once

#include <deque>
#include <map>

#include "rope.hpp"
#include "stream.hpp"

namespace qc::ggml {

using Plans = std::map<std::string, Plan>;

// A call with its plan and its arguments. It refers to the state of its weights as it is, or is about to be.
class Launcher {
 public:
  Launcher(const Call& call, Device device, Plans& plans, const Buffer& scratch);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  [[nodiscard]] uint64_t workspace_bytes() const { return plan_->workspace_bytes(); }
  [[nodiscard]] bool has_weights() const { return !weights_.empty(); }
  // That one must outlive this.
  void precede(const Launcher& next) { next_weights_ = &next.weights_.front(); }
  void launch(const Stream& stream, const Buffer& workspace) const;

 private:
  void add_weights(const Call::WeightsOperand& operand, Device device);

  const char* operation_;
  bool starts_afresh_;
  const Plan* plan_ = nullptr;
  std::vector<Arg> args_;
  std::deque<Tensor> tensors_;
  std::deque<Weights> weights_;
  std::deque<Arg> planes_;
  const qc_weights* next_weights_ = nullptr;
  uint32_t flags_ = QC_RUN_CONSTANT_WEIGHTS;
};

// Whether weights that are ours are multiplied in the prepared layout.
bool is_to_be_prepared(const ggml_tensor& weights);

class Program {
 public:
  struct Memory {
    const Buffer &workspace, &scratch, &unit_pairs;
  };

  // A launcher for each call. The stream and the memory must outlive it.
  Program(const ggml_cgraph& graph, const std::vector<Call>& calls,
          std::vector<std::unique_ptr<Launcher>> launchers, const Stream& stream, Memory memory);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  // Whether this is the graph that it was made for, down to the addresses.
  [[nodiscard]] bool runs(const ggml_cgraph& graph);
  // It is captured after its second run, and later ones replay that.
  void run(const ggml_cgraph& graph);

 private:
  // One or the other.
  struct Step {
    std::unique_ptr<Launcher> launcher;
    Nodes stock_nodes;
  };

  // Steps that make one CUDA graph, or a run of nodes whose capture is left to stock.
  struct Piece {
    std::vector<Step> steps;
    bool is_stocks = false;
    std::function<void()> replay = {};
  };

  void add_stock_nodes(Nodes nodes);
  void add_step(Step step);
  void enqueue(Piece& piece);

  const Stream& stream_;
  const Buffer& workspace_;
  std::vector<std::string> facts_;  // of each node
  uint64_t uid_;
  const ggml_cgraph* graph_ = nullptr;  // during a run
  std::deque<AngleNode> angle_nodes_;
  std::deque<Piece> pieces_;
  Launcher* last_product_ = nullptr;
  bool has_run_ = false;
};

}  // namespace qc::ggml
