// Launches the matmul operations: staging if x needs it, a main loop, and whatever must follow it.
#include <quixicore/sdk/cuda/launch.hpp>

#include <map>
#include <utility>

#include <kernels/format/kernels.hpp>
#include <kernels/format/operations.hpp>
#include <kernels/qgemm/arguments.hpp>
#include <kernels/qgemm/hopper_launch.hpp>
#include <kernels/qgemm/int8_staging.hpp>
#include <kernels/qgemm/layout/expanded.hpp>

namespace qc::kernels {
namespace {

bool is_aligned(const Rows& rows, qc_dtype dtype) {
  return (reinterpret_cast<uintptr_t>(rows.data) | float_bytes(dtype) * rows.stride) % 16 == 0;
}

class CudaGemm : public GemmKernel {
 public:
  explicit CudaGemm(const Planning& planning)
      : GemmKernel(planning),
        gpu_(planning),
        plain_(planning, codec_kernels().plain_gemm),
        redo_(planning, codec_kernels().redo_n_tiles),
        score_(planning, codec_kernels().score_n_tiles),
        stage_(planning, gemm_helpers().stage),
        reduce_split_k_(planning, gemm_helpers().reduce_split_k),
        gate_(planning, gemm_helpers().gate),
        add_choices_(planning, gemm_helpers().add_choices),
        rank_(planning, gemm_helpers().rank) {
    const auto tokens = static_cast<uint64_t>(request().tokens);
    const auto rows = static_cast<uint64_t>(request().rows);
    staged_offset_ = reserve(tokens * request().cols * float_bytes(rounds_to_bf16() ? QC_BF16 : dtype()));
    if (scales_x())
      token_scale_offset_ =
          reserve(RedoFlags::workspace_bytes(tokens, ceil_div<uint64_t>(rows, n_tile_rows)));
    for (int32_t column = 0; column < request().cols; ++column) sum_of_hashes_ += column_hash(column);
    if (gates_apart()) gate_offset_ = reserve(tokens * rows * sizeof(float));
    if (top_k() > 0)
      keys_offset_ = reserve(tokens * ceil_div<uint64_t>(rows, n_tile_rows) * sizeof(uint64_t));
    if (top_k() > 1) candidates_offset_ = reserve(tokens * top_k() * (1 + n_tile_rows) * sizeof(uint64_t));
    plan_main_loops(planning);
    if (request().is_int8) {
      const bool expands = !loops_.empty() && loops_.back().choice.expands;
      int8_offset_ = reserve(int8_.emplace(planning, request(), expands).workspace_bytes());
    }
  }

 private:
  // Only the variant's own kernel is set.
  struct MainLoop {
    GemmChoice choice;
    GpuKernel<StreamParams> stream;
    GpuKernel<AmpereParams> ampere;
    GpuKernel<HopperParams> hopper;
  };

  // Gate and up rows meet in one block only if both start at an n-tile.
  [[nodiscard]] bool gates_apart() const {
    return request().gated && request().rows % (2 * n_tile_rows) != 0;
  }

  [[nodiscard]] qc_dtype operands() const {
    if (request().is_int8) return QC_I8;
    return dtype() == QC_BF16 || rounds_to_bf16() ? QC_BF16 : QC_F16;
  }

  // A whole row then shares the rounding of one bf16 scale, and a gate can treble that. No real model is so
  // narrow.
  [[nodiscard]] bool gates_one_group() const {
    return request().gated && operands() == QC_BF16 && request().cols <= request().geometry.group_length;
  }

  // See f32_range.hpp.
  [[nodiscard]] bool scales_x() const { return dtype() == QC_F32 && operands() == QC_F16; }

  // `loaded` has those of the smaller sizes, by address.
  MainLoop load(const Planning& planning, const GemmChoice& choice,
                std::map<const void*, MainLoop>& loaded) const {
    const auto with = [&](auto member, auto kernel) {
      const auto [found, is_new] = loaded.try_emplace(kernel.address);
      if (is_new) found->second.*member = {planning, kernel, true};
      found->second.choice = choice;
      return found->second;
    };
#ifdef QC_WITH_SM90A
    if (choice.variant == Variant::tile_sm90)
      return with(&MainLoop::hopper,
                  choice.expands ? expanded_hopper_kernel() : hopper_kernel(operands(), choice.hopper.shape));
#endif
    if (choice.variant == Variant::tile_sm80)
      return with(&MainLoop::ampere, choice.expands ? expanded_ampere_kernel()
                                                    : ampere_kernel(operands(), choice.ampere.tokens));
    return with(&MainLoop::stream, stream_kernel(operands(), choice.stream));
  }

  // Choosing takes too long for a run, so every size up to the bound is settled here.
  void plan_main_loops(const Planning& planning) {
    const qc_gpu_info& gpu = *planning.raw().gpu;
    const Target target{gpu.multiprocessors, gpu.shared_bytes_per_block, gpu.shared_bytes_per_multiprocessor,
                        plain_.compiled_arch(), ampere_kernel(operands(), 128).address != nullptr};
    GemmRequest sized = request();
    sized.gated = request().gated && !gates_apart();
    if (scales_x()) sized.summed_choices = 0;
    sized.has_norm = request().has_norm && !scales_x() && (!rounds_to_bf16() || dtype() == QC_F32);
    sized.rounds_f32 = request().rounds_f32 && !request().has_norm;  // The norm does that.
    if (sized.tokens == 0 || sized.rows == 0 || sized.cols == 0) {
      variant = "plain";
      reason = "the product is empty";
      return;
    }
    std::map<const void*, MainLoop> loaded;
    uint64_t partial_bytes = 0;
    for (int size = 0; size <= size_class(request().tokens); ++size) {
      sized.tokens = largest_of_size_class(size);
      sized.launch_shape = size == size_class(request().tokens) ? request().launch_shape : -1;
      const GemmChoice choice = choose_gemm(sized, target);
      loops_.push_back(load(planning, choice, loaded));
      sized.tokens = std::min(sized.tokens, request().tokens);
      partial_bytes = std::max(partial_bytes, split_k_bytes(sized, choice));
    }
    partial_offset_ = reserve(partial_bytes);
    variant = variant_name(loops_.back().choice.variant);
    reason = explain_gemm(request(), target, loops_.back().choice);
    if (!gates_one_group()) return;
    variant = "plain";
    reason = "a gate over rows of one group needs more than bf16's precision";
  }

  [[nodiscard]] const MainLoop& main_loop(const Problem& problem) const {
    return loops_[size_class(problem.tokens)];
  }

  [[nodiscard]] bool streams(const Problem& problem) const {
    const Variant loop = main_loop(problem).choice.variant;
    return loop == Variant::stream_sm80 || loop == Variant::stream_sm90;
  }

  [[nodiscard]] bool main_loop_takes_x(const Problem& problem) const {
    const Variant loop = main_loop(problem).choice.variant;
    // A tensor map cannot describe rows that overlap.
    return (problem.x_dtype == operands() || request().is_int8 ||
            (request().rounds_f32 && streams(problem))) &&
           is_aligned(problem.x, problem.x_dtype) &&
           (problem.x.stride >= problem.cols || loop != Variant::tile_sm90);
  }

  [[nodiscard]] bool takes_tensor_cores(const Problem& problem) const {
    return problem.cols > 0 && !gates_one_group() &&
           std::all_of(problem.matrices, problem.matrices + problem.matrix_count,
                       [](const Matrix& m) { return m.w.prepared; });
  }

  [[nodiscard]] bool applies_prologue(const Problem& problem, const Extras& extras) const override {
    const Prologue& prologue = extras.prologue;
    if (!takes_tensor_cores(problem) || !main_loop_takes_x(problem) || extras.perm != nullptr ||
        reinterpret_cast<uintptr_t>(prologue.weight) % 16 != 0 || !is_aligned(prologue.residual, dtype()) ||
        !is_aligned(prologue.sum, dtype()) || !is_aligned(prologue.up, dtype()))
      return false;
    if (int8_) return !request().has_norm || problem.cols <= most_normed_int8_cols;
    return main_loop(problem).choice.stream.normed_cols > 0;
  }

  void multiply(const Call& call, Problem& problem, const Extras& extras) const override {
    const int32_t* const perm = extras.perm;
    const bool tensor_cores = takes_tensor_cores(problem);
    if (int8_ && !tensor_cores && problem.cols > 0) {
      throw Error(
          QC_UNSUPPORTED_LAYOUT,
          "on a GPU, activations=int8 takes prepared weights, but these are canonical; run prepare first");
    }
    const Rows given = problem.x;
    const Divisor by_tokens_per_row = problem.by_tokens_per_row;
    if (perm != nullptr || (tensor_cores ? !main_loop_takes_x(problem) : rounds_to_bf16()))
      stage(call, problem, perm, tensor_cores && !request().is_int8);
    problem.epilogue.selection.keys = workspace<uint64_t>(call, keys_offset_);

    if (!tensor_cores) {
      multiply_plainly(call, problem);
    } else {
      Problem product = gates_apart() ? ungated(call, problem) : problem;
      run_main_loop(call, product, extras);
      if (scales_x()) {
        // What follows works in f32 itself.
        problem.x = given;
        problem.by_tokens_per_row = product.by_tokens_per_row = by_tokens_per_row;
        problem.x_dtype = product.x_dtype = QC_F32;
        if (perm != nullptr) stage(call, problem, perm, false);
        product.x = problem.x;
        redo_.launch(call,
                     {.blocks = dim3(4 * gpu_.multiprocessors), .threads = codec_threads, .dependent = true},
                     product.cut_tokens(plain_gemm_tokens));
      }
      if (gates_apart()) {
        gate_.launch(call, grid_for(int64_t{problem.tokens} * request().rows / 2, helper_threads),
                     problem.cut_tokens(1), static_cast<const float*>(product.matrices[0].y.data));
      }
    }
    if (extras.sum.choices > 0 && (!tensor_cores || scales_x()))
      add_choices_.launch(call, grid_for(int64_t{problem.tokens} * request().rows, helper_threads),
                          problem.cut_tokens(1), extras.sum);
    if (top_k() > 0) select(call, problem);
  }

  void stage(const Call& call, Problem& problem, const int32_t* perm, bool for_tensor_cores) const {
    TokenScale* token_scale =
        for_tensor_cores && scales_x() ? workspace<TokenScale>(call, token_scale_offset_) : nullptr;
    const Staging job{problem.x,       std::exchange(problem.by_tokens_per_row, {}),
                      problem.x_dtype, rounds_to_bf16() && problem.x_dtype != QC_BF16,
                      problem.cols,    perm,
                      sum_of_hashes_,  workspace<void>(call, staged_offset_),
                      token_scale,     problem.n_tiles,
                      problem.status};
    stage_.launch(call, {.blocks = dim3(problem.tokens), .threads = helper_threads, .dependent = true}, job);
    problem.x = {job.staged, problem.cols};
    problem.x_dtype = for_tensor_cores || rounds_to_bf16() ? operands() : dtype();
    problem.epilogue.token_scale = token_scale;
  }

  void multiply_plainly(const Call& call, Problem problem) const {
    if (top_k() > 0)
      return score_n_tiles(call, problem, nullptr, problem.n_tiles, problem.epilogue.selection.keys);
    problem.cut_tokens(plain_gemm_tokens);
    for (int i = 0; i < problem.result_count(); ++i) {
      problem.matrices[0] = problem.matrices[i];
      const int64_t warps = problem.token_tiles * problem.outputs(problem.matrices[0]);
      plain_.launch(call, grid_for(32 * warps, codec_threads), problem);
    }
  }

  // The same product with no epilogue, into the workspace.
  [[nodiscard]] Problem ungated(const Call& call, const Problem& problem) const {
    Problem product = problem;
    product.epilogue = {};
    product.up_row = 0;
    product.epilogue.y_dtype = QC_F32;
    product.epilogue.token_scale = problem.epilogue.token_scale;
    product.matrices[0].bias = {};
    product.matrices[0].y = {workspace<float>(call, gate_offset_), request().rows};
    return product;
  }

  void run_main_loop(const Call& call, Problem& problem, const Extras& extras) const {
    const MainLoop& loop = main_loop(problem);
    const Int8Scales scales = int8_ ? int8_->run(call, workspace<char>(call, int8_offset_), problem,
                                                 extras.prologue, loop.choice.expands, has_outliers(problem))
                                    : Int8Scales{};
    if (loop.choice.variant == Variant::tile_sm90) {
      launch_hopper(call, gpu_, loop.hopper, loop.choice, problem, scales);
    } else if (loop.choice.variant == Variant::tile_sm80) {
      const AmpereConfig& config = loop.choice.ampere;
      auto* partials = workspace<float4>(call, partial_offset_);
      const dim3 blocks(config.grid_n * problem.cut_tokens(config.tokens).token_tiles, config.split_k);
      const Geometry geometry = loop.choice.expands ? Layout<Expanded>::geometry() : request().geometry;
      loop.ampere.launch(call, {blocks, AmpereConfig::threads, config.shared_bytes(geometry), 1, true},
                         {problem, config, {problem, config}, partials, scales});
      if (config.split_k == 1) return;
      Grid grid = grid_for(int64_t{problem.tokens} * problem.n_tiles * n_tile_rows / 4, helper_threads);
      grid.dependent = true;
      reduce_split_k_.launch(call, grid, problem.cut_tokens(1), partials, config.split_k);
    } else {
      stream(call, problem, extras);
    }
  }

  void stream(const Call& call, Problem& problem, const Extras& extras) const {
    StreamConfig config = main_loop(problem).choice.stream;
    problem.cut_tokens(config.sums_choices ? 1 : config.tokens);
    const qc_weights* next = call.launch().next_weights;
    // Within a model, idle blocks would keep out the launch after this one.
    if (next != nullptr && !config.sums_choices)
      config.grid_n =
          smaller(config.grid_n, problem.token_tiles * problem.n_tiles / problem.n_tile_granule());
    const Grid grid{dim3(config.split_k(), config.grid_n), config.threads(), config.shared_bytes(),
                    config.split_k(), true};
    main_loop(problem).stream.launch(
        call, config.sums_choices ? grid : spread(call, gpu_, grid),
        {problem, config, {problem, config}, extras.prologue, {next, problem}, extras.sum});
  }

  void score_n_tiles(const Call& call, const Problem& problem, const uint64_t* listed, int count,
                     uint64_t* out) const {
    constexpr int threads = 32 * n_tile_rows;
    score_.launch(call, grid_for(int64_t{problem.tokens} * count * threads, threads), problem, listed, count,
                  out);
  }

  // The k best rows lie in the k n-tiles with the best keys, so only those are scored again in full.
  void select(const Call& call, const Problem& problem) const {
    const Grid grid{.blocks = dim3(problem.tokens), .threads = helper_threads, .dependent = true};
    const Selection& selection = problem.epilogue.selection;
    Ranking ranking{selection.keys, problem.n_tiles,        selected(call),
                    nullptr,        selection.temperatures, problem.status};
    if (top_k() > 1) {
      ranking.ranked = workspace<uint64_t>(call, candidates_offset_);
      uint64_t* candidates = ranking.ranked + int64_t{problem.tokens} * top_k();
      rank_.launch(call, grid, ranking);
      score_n_tiles(call, problem, ranking.ranked, top_k(), candidates);
      ranking = {candidates, top_k() * n_tile_rows, ranking.selected, nullptr, nullptr, nullptr};
    }
    rank_.launch(call, grid, ranking);
  }

  PlannedGpu gpu_;
  GpuKernel<Problem> plain_, redo_;
  GpuKernel<Problem, const uint64_t*, int, uint64_t*> score_;
  GpuKernel<Staging> stage_;
  GpuKernel<Problem, const float4*, int> reduce_split_k_;
  GpuKernel<Problem, const float*> gate_;
  GpuKernel<Problem, WeightedSum> add_choices_;
  GpuKernel<Ranking> rank_;
  std::optional<Int8Staging> int8_;
  uint32_t sum_of_hashes_ = 0;
  std::vector<MainLoop> loops_;  // by size class
  uint64_t staged_offset_ = 0;
  uint64_t token_scale_offset_ = 0;
  uint64_t int8_offset_ = 0;
  uint64_t gate_offset_ = 0;
  uint64_t keys_offset_ = 0;
  uint64_t candidates_offset_ = 0;
  uint64_t partial_offset_ = 0;
};

}  // namespace

void add_cuda_gemm(Plugin& plugin, const char* operation) {
  add_for_format<CudaGemm>(plugin, operation, QC_CUDA);
}

}  // namespace qc::kernels
