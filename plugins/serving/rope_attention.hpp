// rope_paged_attention and rope_decode_attention, as the two operations that they stand for.
#pragma once

#include <kernels/common/sub_plan.hpp>

#include <map>

#include "problems.hpp"

namespace qc::serving {

// A kernel's arguments by name, to be passed on to its steps.
class PassedArguments {
 public:
  PassedArguments(const Planning& planning, std::initializer_list<const char*> names) {
    for (const char* name : names) slots_[name] = planning.slot(name);
  }

  [[nodiscard]] auto of(const Call& call) const {
    return [&](const char* name) { return Arg(call[slots_.at(name)]); };
  }

 private:
  std::map<std::string_view, Slot> slots_;
};

// What differs between the two operations. `given(name)` is an argument.
struct PagedLayer {
  static constexpr const char* tokens = "T";
  static constexpr const char* cache_dtype = "dtype";

  PassedArguments passed;
  Arg kv_format;
  SubPlan attention;

  template <class Given>
  PagedLayer(const Planning& planning, Given given)
      : passed(planning, {"k_scale", "v_scale", "k_cache", "v_cache", "block_table", "seq_lens", "cu_q",
                          "page_mask", "alibi", "sinks", "scale", "o", "lse"}),
        kv_format(given("kv_format")),
        attention(planning, "paged_attention_advanced",
                  {given("dtype"), kv_format, given("B"), given("Hq"), given("page"), given("Hkv"),
                   given("D"), given("window"), given("softcap")}) {}

  [[nodiscard]] Arg scale(const Call& call, const char* name) const { return passed.of(call)(name); }

  void attend(const Call& call, uint64_t offset, const Tensor& q) const {
    const auto given = passed.of(call);
    attention.run(call, offset,
                  {Arg("q", q), given("k_cache"), given("v_cache"), given("k_scale"), given("v_scale"),
                   given("block_table"), given("seq_lens"), given("cu_q"), given("page_mask"), given("alibi"),
                   given("sinks"), given("scale"), given("o"), given("lse")});
  }

  static AttentionProblem read(Arguments& in, int32_t& /*first_page*/) { return read_paged(in); }
};

struct MaskedLayer {
  static constexpr const char* tokens = "B";
  static constexpr const char* cache_dtype = "cache_dtype";

  PassedArguments passed;
  Arg kv_format{"kv_format", "auto"};
  SubPlan attention;

  template <class Given>
  MaskedLayer(const Planning& planning, Given given)
      : passed(planning, {"Lk", "first_page", "k_cache", "v_cache", "block_table", "mask", "mask_ranges",
                          "sinks", "scale", "o", "lse"}),
        attention(planning, "decode_attention",
                  {renamed(given("cache_dtype"), "dtype"), renamed(given("dtype"), "q_dtype"),
                   renamed(given("dtype"), "o_dtype"), given("B"), given("Hq"), given("Hkv"), given("D"),
                   given("softcap")}) {}

  static Arg scale(const Call& /*call*/, const char* name) {
    return {name, static_cast<qc_tensor*>(nullptr)};
  }

  void attend(const Call& call, uint64_t offset, const Tensor& q) const {
    const auto given = passed.of(call);
    const auto attended = [&](const char* name) {
      qc_tensor cache = *given(name).value.tensor;
      if (given("block_table").kind == QC_ARG_TENSOR) {
        std::copy_n(cache.shape + 2, 2, cache.shape + 1);
        std::copy_n(cache.strides + 2, 2, cache.strides + 1);
        cache.rank = 3;
        return cache;
      }
      cache.data = static_cast<uint16_t*>(cache.data) + given("first_page").value.integer * cache.strides[0];
      cache.shape[0] = q.shape[0];
      cache.shape[1] = given("Lk").value.integer;
      return cache;
    };
    attention.run(
        call, offset,
        {Arg("q", q), Arg("k", attended("k_cache")), Arg("v", attended("v_cache")), given("block_table"),
         given("mask"), given("mask_ranges"), given("sinks"), given("scale"), given("o"), given("lse")});
  }

  static AttentionProblem read(Arguments& in, int32_t& first_page) {
    AttentionProblem problem = read_masked_queries(in, "P");
    problem.dtype = in.dtype("cache_dtype");
    first_page = in.extent("first_page");
    const auto cache = [&](const char* name) -> StoredRows {
      View pages = in.view(name);
      pages.data = pages.row(first_page).data;
      return {pages, problem.q.length};
    };
    problem.k = cache("k_cache");
    problem.v = cache("v_cache");
    return problem;
  }
};

// The turned queries go to the start of the workspace.
template <class Layer>
class RopeThenAttention : public Kernel {
 public:
  explicit RopeThenAttention(const Planning& planning)
      : RopeThenAttention(planning, [&](const char* name) { return Arg(planning.value(name)); }) {}

  void run(const Call& call) const override {
    const auto given = passed_.of(call);
    const qc_tensor& q = *given("q").value.tensor;
    const Tensor turned(call.launch().workspace, q.dtype, std::span(q.shape, 3), q.device);
    run_all(
        [&] {
          insert_.run(call, query_bytes_,
                      {given("q"), Arg("q_out", turned), given("k"), given("v"), given("k_norm_weight"),
                       given("q_norm_weight"), given("positions"), given("cos_sin"), given("slot_mapping"),
                       given("v_slot_mapping"), given("k_cache"), given("v_cache"),
                       layer_.scale(call, "k_scale"), layer_.scale(call, "v_scale")});
        },
        [&] { layer_.attend(call, query_bytes_, turned); });
  }

 private:
  template <class Given>
  RopeThenAttention(const Planning& planning, Given given)
      : passed_(planning, {"q", "k", "v", "k_norm_weight", "q_norm_weight", "positions", "cos_sin",
                           "slot_mapping", "v_slot_mapping", "k_cache", "v_cache", "read_early"}),
        layer_(planning, given),
        insert_(planning, "rope_kv_insert",
                {given("dtype"), renamed(given(Layer::cache_dtype), "cache_dtype"), layer_.kv_format,
                 given("R"), given("page"), given("Hkv"), given("D"), given("interleaved"),
                 given("rotary_offset"), given("eps"), given("weight_offset")}) {
    const int64_t rows = Arguments::checked_extent(
        "the tokens times the heads", int64_t{planning.extent(Layer::tokens)} * planning.extent("Hq"));
    query_bytes_ = round_up<int64_t>(rows * planning.extent("D") * float_bytes(planning.dtype("dtype")),
                                     QC_WORKSPACE_ALIGNMENT);
    workspace_bytes = query_bytes_ + layer_.attention.workspace_bytes();
  }

  PassedArguments passed_;
  Layer layer_;
  SubPlan insert_;
  uint64_t query_bytes_ = 0;
};

}  // namespace qc::serving
