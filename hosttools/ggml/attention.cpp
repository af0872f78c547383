#include "attention.hpp"

namespace qc::ggml {
namespace {

struct Sources {
  ggml_tensor *q, *k, *v;
  ggml_tensor *mask, *sinks, *rows;  // may be null
  float scale, most_alibi, softcap;
  int32_t most_seen_keys;  // if not 0, the mask is a sparse one

  explicit Sources(const ggml_tensor& node)
      : q(node.src[0]),
        k(node.src[1]),
        v(node.src[2]),
        mask(node.src[3]),
        sinks(node.src[4]),
        rows(node.src[5]),
        scale(ggml_get_op_params_f32(&node, 0)),
        most_alibi(ggml_get_op_params_f32(&node, 1)),
        softcap(ggml_get_op_params_f32(&node, 2)),
        most_seen_keys(ggml_get_op_params_i32(&node, 4)) {}

  [[nodiscard]] int64_t length() const { return q->ne[0]; }
  [[nodiscard]] int64_t queries() const { return q->ne[1]; }
  [[nodiscard]] int64_t heads() const { return q->ne[2]; }
  [[nodiscard]] int64_t sequences() const { return q->ne[3]; }
  [[nodiscard]] int64_t keys() const { return rows != nullptr ? rows->ne[0] : k->ne[1]; }
};

bool has_aligned_rows(const ggml_tensor& tensor) {
  return tensor.nb[0] == ggml_type_size(tensor.type) &&
         (tensor.view_offs | tensor.nb[1] | tensor.nb[2] | tensor.nb[3]) % 16 == 0;
}

// One may serve all sequences, and may have more rows than there are queries.
Tensor mask_of(const Sources& given, bool has_query_axis) {
  Tensor mask = view_of(*given.mask, has_query_axis ? std::vector{3, 1, 0} : std::vector{3, 0});
  mask.shape[0] = given.sequences();
  if (has_query_axis) mask.shape[1] = given.queries();
  return mask;
}

Call attention_call(ggml_tensor* node, const Sources& given) {
  const bool decodes = given.queries() == 1;
  Call call{decodes ? "decode_attention" : "attention", decodes ? "B" : nullptr, given.sequences(), {node}};
  call.attributes = {{"Hq", given.heads()},
                     {"Hkv", given.k->ne[2]},
                     {"D", given.length()},
                     {"scale", given.scale},
                     {"softcap", given.softcap}};
  const auto read = [&](const char* name, ggml_tensor* source, const std::vector<int>& axes) {
    if (source != nullptr) call.operands.push_back({name, source, view_of(*source, axes), false});
  };
  const auto cache_axes = given.rows != nullptr ? std::vector{1, 2, 0} : std::vector{3, 1, 2, 0};
  read("q", given.q, decodes ? std::vector{3, 2, 0} : std::vector{3, 1, 2, 0});
  read("k", given.k, cache_axes);
  read("v", given.v, cache_axes);
  read("block_table", given.rows, {1, 0});
  read("sinks", given.sinks, {0});
  if (given.mask != nullptr) call.operands.push_back({"mask", given.mask, mask_of(given, !decodes), false});
  call.operands.push_back(
      {"o", node, view_of(*node, decodes ? std::vector{3, 1, 0} : std::vector{3, 2, 1, 0}), true});
  return call;
}

}  // namespace

bool is_attention(const ggml_tensor& node) {
  if (node.op != GGML_OP_FLASH_ATTN_EXT || node.type != GGML_TYPE_F32) return false;
  const Sources given(node);
  const ggml_tensor &k = *given.k, &v = *given.v;
  const ggml_tensor* mask = given.mask;
  const bool has_types = given.q->type == GGML_TYPE_F32 &&
                         (k.type == GGML_TYPE_F16 || k.type == GGML_TYPE_BF16) && v.type == k.type;
  const bool has_shapes = ggml_are_same_shape(&k, &v) && given.length() <= 256 && given.length() % 8 == 0 &&
                          (given.rows == nullptr || given.queries() == 1);
  const bool takes_mask = mask == nullptr || (mask->ne[0] == given.keys() && mask->ne[2] == 1 &&
                                              (mask->ne[3] == 1 || mask->ne[3] == given.sequences()));
  return has_types && has_shapes && takes_mask && has_aligned_rows(*given.q) && has_aligned_rows(k) &&
         has_aligned_rows(v) && given.scale >= 0 && given.softcap >= 0 && given.most_alibi == 0;
}

// Ours were timed only on Hopper. The kernel for prompts does not split the keys, so it needs enough queries
// to fill most SMs.
bool is_quicker_attention(const ggml_tensor& node, const qc_gpu_info& gpu) {
  constexpr int64_t tile_rows = 128;
  const Sources given(node);
  if (gpu.arch != 90 || given.most_seen_keys != 0) return false;
  const int64_t tiles = given.sequences() * (given.queries() * given.heads() / tile_rows);
  const bool is_plain =
      (given.length() == 64 || given.length() == 128) && given.softcap == 0 && given.scale > 0;
  return given.queries() == 1 || (is_plain && 3 * tiles >= 2 * int64_t{gpu.multiprocessors});
}

std::vector<Call> AttentionCalls::of(ggml_tensor* node) {
  const Sources given(*node);
  std::vector<Call> calls{attention_call(node, given)};
  if (given.mask == nullptr) return calls;
  auto known = by_mask_.find(given.mask);
  if (known == by_mask_.end() || known->second.ranges.view.shape[0] != given.sequences() ||
      known->second.ranges.view.shape[1] != given.queries() ||
      graph_.is_written_between(given.mask, known->second.last_user, node)) {
    const Found found{node, scratch_.take("ranges", QC_I32, {given.sequences(), given.queries(), 3})};
    known = by_mask_.insert_or_assign(given.mask, found).first;
    Call finder{"mask_ranges", nullptr, 0, {node}};
    finder.operands = {{"mask", given.mask, mask_of(given, true), false}};
    finder.scratch = {found.ranges};
    calls.insert(calls.begin(), finder);
  }
  known->second.last_user = node;
  const Call::ScratchOperand& ranges = known->second.ranges;
  const Tensor by_sequence(nullptr, QC_I32, {given.sequences(), 3});
  calls.back().scratch = {{"mask_ranges", given.queries() == 1 ? by_sequence : ranges.view, ranges.offset}};
  return calls;
}

}  // namespace qc::ggml
