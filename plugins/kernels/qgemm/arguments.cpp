#include <kernels/qgemm/arguments.hpp>

#include <kernels/common/activation_names.hpp>
#include <kernels/common/arguments.hpp>

#include <algorithm>
#include <utility>

#include <kernels/codec/arguments.hpp>

namespace qc::kernels {
namespace {

Glu planned_glu(const Planning& planning) {
  return glu_named(planning.text("mode"), static_cast<float>(planning.real("alpha")),
                   static_cast<float>(planning.real("limit")));
}

Arg left_out(const char* name) { return {name, static_cast<const Tensor*>(nullptr)}; }

enum class Routing { none, blocks, choices };
enum class Weights { one, gate_above_up, gate_and_up, several };

struct Form {
  std::string_view operation;
  Routing routing;
  Weights weights;
  const char* x = "x";
};

constexpr Form forms[] = {{"qgemm", Routing::none, Weights::one},
                          {"qgemm_select", Routing::none, Weights::one},
                          {"qgemm_glu", Routing::none, Weights::gate_above_up},
                          {"qgemm_gate_up", Routing::none, Weights::gate_and_up},
                          {"qgemm_multi", Routing::none, Weights::several},
                          {"moe_grouped_qgemm", Routing::blocks, Weights::one, "xs"},
                          {"moe_grouped_qswiglu", Routing::blocks, Weights::gate_above_up, "xs"},
                          {"moe_grouped_qgate_up", Routing::blocks, Weights::gate_and_up, "xs"},
                          {"moe_choices_qgemm", Routing::choices, Weights::one, "xs"},
                          {"moe_choices_qglu", Routing::choices, Weights::gate_and_up}};

}  // namespace

GemmKernel::GemmKernel(const Planning& planning) {
  const Form& form = *std::ranges::find(forms, planning.raw().operation, &Form::operation);
  const bool selects = form.operation == "qgemm_select";
  request_.geometry = format_code().geometry;
  request_.cols = fixed_.cols = planning.extent("K");
  request_.gated = form.weights == Weights::gate_above_up || form.weights == Weights::gate_and_up;
  request_.variant = planning.text("variant");
  request_.batch_invariant = form.routing != Routing::choices && planning.integer("batch_invariant") != 0;
  fixed_.k_blocks = static_cast<int32_t>(request_.geometry.k_blocks(request_.cols));
  fixed_.x_dtype = fixed_.epilogue.bias_dtype = fixed_.epilogue.y_dtype = planning.dtype("dtype");
  x_ = planning.slot(form.x);
  selects ? plan_selection(planning) : plan_dtypes(planning);

  if (form.routing == Routing::choices) {
    plan_choices(planning);
  } else if (form.routing == Routing::blocks) {
    request_.tokens = planning.extent("C");
    block_expert_ = planning.slot("block_expert");
    request_.block_tokens = fixed_.block_tokens = planning.extent("block");
  } else {
    request_.tokens = planning.extent("M");
    if (!selects) plan_prologue(planning);
    if (form.weights != Weights::several) perm_ = planning.slot("perm");
  }

  if (request_.gated) {
    fixed_.epilogue.mode = EpilogueParams::Mode::gate;
    fixed_.epilogue.glu = planned_glu(planning);
  } else if (form.operation == "qgemm") {
    residual_ = planning.slot("residual");
    request_.launch_shape = static_cast<int32_t>(planning.integer("launch_shape"));
    fixed_.epilogue.glu.activation = activation_named(planning.text("activation"));
  }

  const bool is_merged =
      form.routing == Routing::choices && request_.gated && planning.integer("merged") != 0;
  if (form.weights == Weights::several) {
    plan_matrices(planning);
  } else if (form.weights == Weights::gate_and_up && !is_merged) {
    plan_gate_and_up(planning);
  } else {
    if (request_.gated) fixed_.up_row = planning.extent("I");
    request_.rows = request_.gated ? 2 * fixed_.up_row : planning.extent("N");
    matrices_.push_back({planning.slot(is_merged ? "w_up" : "w"),
                         planning.slot(is_merged ? "bias_up" : "bias"),
                         selects ? Slot{} : planning.slot("y")});
  }
}

void GemmKernel::plan_prologue(const Planning& planning) {
  const bool may_gate = std::string_view(planning.raw().operation) == "qgemm";
  // So that a tensor without its attribute meets the declaration's rule, which says what is missing.
  for (const char* name : {"norm_weight", "x_residual", "x_sum", may_gate ? "x_up" : "x"})
    static_cast<void>(planning.slot(name));
  request_.has_norm = planning.text("norm") != "none";
  if (request_.has_norm) {
    prologue_ = PrologueStep::norm(planning, rounds_to_bf16_ ? QC_BF16 : dtype());
  } else if (may_gate && planning.text("gate") != "none") {
    prologue_ = PrologueStep::gate(planning);
  } else {
    return;
  }
  reserve(uint64_t{1} * request_.tokens * request_.cols * float_bytes(prologue_->dtype));
  normed_bytes_ = reserved_;
}

// Each choice is a token of the product. Those that are to be added up may first go to the workspace.
void GemmKernel::plan_choices(const Planning& planning) {
  choices_ = planning.extent("k");
  request_.tokens =
      Arguments::checked_extent("the count of choices", int64_t{choices_} * planning.extent("T"));
  block_expert_ = planning.slot("ids");
  request_.block_tokens = fixed_.block_tokens = 1;
  fixed_.by_choices = Divisor(choices_);
  if (request_.gated) {
    fixed_.by_tokens_per_row = fixed_.by_choices;
    fixed_.starts_next_late = true;
    return;
  }
  fixed_.choices_are_ready = planning.integer("follows_qglu") != 0;
  request_.summed_choices = choices_;
  sum_ = {planning.slot("weights"), planning.slot("expert_scale")};
  sum_dtype_ = std::exchange(fixed_.epilogue.y_dtype, QC_F32);
  reserve(sizeof(float) * request_.tokens * planning.extent("N"));
}

void GemmKernel::plan_dtypes(const Planning& planning) {
  fixed_.epilogue.bias_dtype = planning.dtype("bias_dtype");
  fixed_.epilogue.y_dtype = planning.dtype("y_dtype");
  rounds_to_bf16_ = planning.text("activations") == "bf16" && dtype() != QC_BF16;
  request_.rounds_f32 = rounds_to_bf16_ && dtype() == QC_F32;
  request_.is_int8 = planning.text("activations") == "int8";
  if (request_.is_int8 && request_.cols > most_int8_cols) {
    throw Error(QC_NOT_IMPLEMENTED, "activations=int8 takes a K of at most " +
                                        std::to_string(most_int8_cols) + ", not " +
                                        std::to_string(request_.cols));
  }
}

void GemmKernel::plan_gate_and_up(const Planning& planning) {
  fixed_.up_matrix = 1;
  request_.rows = 2 * round_up(planning.extent("I"), n_tile_rows);
  matrices_.push_back({planning.slot("w_gate"), planning.slot("bias_gate"), planning.slot("y")});
  matrices_.push_back({planning.slot("w_up"), planning.slot("bias_up"), planning.slot("y")});
}

// Matrices in this plugin's format share a launch. Each of the others gets its own plugin's qgemm.
void GemmKernel::plan_matrices(const Planning& planning) {
  for (int i = 0; i < Problem::max_matrices; ++i) {
    const auto named = [&](const char* stem) { return stem + std::to_string(i); };
    MatrixSlots slots{planning.slot(named("w").c_str()), planning.slot(named("bias").c_str()),
                      planning.slot(named("y").c_str())};
    const qc_arg format = planning.value(i == 0 ? "format" : named("format").c_str());
    if (format.kind == QC_ARG_NONE) continue;
    const int32_t rows = planning.extent(named("N").c_str());
    if (std::string_view(format.value.string) == format_code().name) {
      request_.rows += round_up(rows, n_tile_rows);
    } else {
      const auto plan = [&](qc_dtype x_dtype, int32_t tokens, bool norms) {
        SubPlan delegate(planning, "qgemm",
                         {{"format", format.value.string},
                          dtype_arg("dtype", x_dtype),
                          planning.value("bias_dtype"),
                          planning.value("y_dtype"),
                          planning.value("activations"),
                          planning.value("variant"),
                          planning.value("batch_invariant"),
                          {"norm", norms ? "rms" : "none"},
                          norms ? Arg(planning.value("eps")) : left_out("eps"),
                          norms ? Arg(planning.value("norm_weight_offset")) : left_out("norm_weight_offset"),
                          {"M", tokens},
                          {"N", rows},
                          {"K", request_.cols}});
        workspace_bytes = std::max(workspace_bytes, normed_bytes_ + delegate.workspace_bytes());
        return delegate;
      };
      slots.delegate = plan(prologue_ ? prologue_->dtype : dtype(), request_.tokens, false);
      if (prologue_) slots.norming_delegate = plan(dtype(), request_.is_int8 ? request_.tokens : 1, true);
    }
    matrices_.push_back(std::move(slots));
  }
}

void GemmKernel::plan_selection(const Planning& planning) {
  top_k_ = planning.extent("top_k");
  fixed_.epilogue.mode = EpilogueParams::Mode::select;
  fixed_.epilogue.selection.gumbel = planning.integer("gumbel") != 0;
  selection_ = {planning.slot("temperature"), planning.slot("seed"), planning.slot("offset"),
                planning.slot("index"), planning.slot("score")};
}

uint64_t GemmKernel::reserve(uint64_t bytes) {
  const uint64_t offset = reserved_;
  reserved_ += round_up<uint64_t>(bytes, QC_WORKSPACE_ALIGNMENT);
  workspace_bytes = std::max(workspace_bytes, reserved_);
  return offset;
}

Selection GemmKernel::selection(const Call& call) const {
  Selection result = fixed_.epilogue.selection;
  result.temperatures = call.data<const float>(selection_.temperature);
  if (result.temperatures == nullptr)
    result.temperature = static_cast<float>(call.real(selection_.temperature));
  result.seeds = call.data<const uint32_t>(selection_.seed);
  if (result.seeds == nullptr) result.seed = static_cast<uint32_t>(call.integer(selection_.seed));
  result.offsets = call.data<const uint32_t>(selection_.offset);
  return result;
}

Selected GemmKernel::selected(const Call& call) const {
  return {top_k_, call.data<int32_t>(selection_.index), call.data<float>(selection_.score)};
}

void GemmKernel::run_delegate(const Call& call, const MatrixSlots& slots, const qc_tensor& x,
                              bool applies_prologue) const {
  const Arg w = renamed(call[slots.w], "w"), bias = renamed(call[slots.bias], "bias"),
            y = renamed(call[slots.y], "y");
  if (!applies_prologue) return slots.delegate->run(call, normed_bytes_, {{"x", x}, w, bias, y});
  slots.norming_delegate.run(call, normed_bytes_,
                             {{"x", x}, w, bias, y, call[prologue_->weight], call[prologue_->residual]});
}

void GemmKernel::add_matrices(const Call& call, Problem& problem) const {
  for (const MatrixSlots& slots : matrices_) {
    const qc_weights* w = call.weights(slots.w);
    if (w == nullptr)
      throw Error(QC_INVALID_ARGUMENT, "w2 is missing, but the plan was made for three matrices");
    if (w->rows == 0 || slots.delegate) continue;
    const auto n_tiles = static_cast<int32_t>(ceil_div<int64_t>(w->rows, n_tile_rows));
    problem.matrices[problem.matrix_count++] = {packed_weights(*w), rows_of(call.tensor(slots.bias)),
                                                top_k_ > 0 ? Rows{} : rows_of(call.tensor(slots.y)), n_tiles};
    problem.n_tiles += n_tiles;
    problem.has_outer_scale |= problem.matrices[problem.matrix_count - 1].w.info.has_outer_scale();
  }
  // With no expert to stand in for a bad one, nothing may be read.
  if (problem.matrices[0].w.experts == 0)
    problem.matrices[0].w.info.cols = problem.matrices[1].w.info.cols = problem.cols = 0;
}

void GemmKernel::run(const Call& call) const {
  qc_tensor x = *call.tensor(x_);
  if (x.shape[0] == 0) return;
  Problem problem = fixed_;
  problem.x = rows_of(&x);
  problem.tokens = static_cast<int32_t>(x.shape[0] * (request_.gated && is_by_choices() ? choices_ : 1));
  problem.status = call.launch().status;
  problem.constant_weights = (call.launch().flags & QC_RUN_CONSTANT_WEIGHTS) != 0;
  if (block_expert_) {
    const Rows ids = rows_of(call.tensor(*block_expert_));
    problem.block_expert = static_cast<const int32_t*>(ids.data);
    if (call.tensor(*block_expert_)->rank == 2) problem.choices_gap = ids.stride - choices_;
  } else {
    problem.block_tokens = problem.tokens;
  }
  if (residual_) problem.epilogue.residual = rows_of(call.tensor(*residual_));
  if (top_k_ > 0) problem.epilogue.selection = selection(call);
  add_matrices(call, problem);

  Extras extras{perm_ ? call.data<const int32_t>(*perm_) : nullptr,
                prologue_ ? prologue_->of(call) : Prologue{}};
  if (request_.summed_choices > 0) {
    extras.sum = {choices_, rows_of(call.tensor(sum_.weights)), call.data<const float>(sum_.expert_scale),
                  std::exchange(problem.matrices[0].y, {call.launch().workspace, request_.rows}), sum_dtype_};
  }
  const bool norms = prologue_ && problem.matrix_count > 0 && applies_prologue(problem, extras);
  if (prologue_ && !norms) {
    x = prologue_->run(call, x);
    problem.x = {x.data, problem.cols};
    problem.x_dtype = x.dtype;
    extras.prologue = {};
  }
  // The odd matrix is usually a small one, which leaves room for the others to start beside it.
  for (const MatrixSlots& slots : matrices_) {
    if (slots.delegate) run_delegate(call, slots, x, norms);
  }
  if (problem.matrix_count > 0) multiply(call, problem, extras);
}

}  // namespace qc::kernels
