#include "dispatch.hpp"

namespace qc::moe {

Tensor Scratch::take(qc_dtype dtype, std::initializer_list<int64_t> shape) {
  const Tensor tensor(base_ != nullptr ? base_ + bytes_ : nullptr, dtype, shape, device_);
  bytes_ += round_up<uint64_t>(tensor.elements() * dtype_bytes(dtype), QC_WORKSPACE_ALIGNMENT);
  return tensor;
}

// A block holds twice what an expert gets on average, or all the tokens.
std::vector<Dispatch> Dispatch::plan_all(const Planning& planning, int64_t rows_serve,
                                         int64_t unsorted_tokens) {
  const Sizes all_sizes = planned_sizes(planning);
  const int64_t most = all_sizes.tokens, k = all_sizes.k, experts = all_sizes.experts;
  std::vector<Dispatch> all;
  for (const int block : {1, 8, 16, 32, 64, 128}) {
    const int64_t suited = block == 1 ? unsorted_tokens : larger<int64_t>(block * experts / (2 * k), block);
    if (suited == 0) continue;
    all.push_back({planning, {block < 128 ? smaller(most, suited) : most, k, experts, block}, rows_serve});
    if (all.back().bounds_.tokens == most) break;
  }
  return all;
}

Dispatch::Dispatch(const Planning& planning, const Sizes& bounds, int64_t rows_serve)
    : bounds_(bounds),
      cols_(planning.extent("K")),
      x_dtype_(planning.dtype("dtype")),
      between_dtype_(moe::between_dtype(planning)) {
  if (keeps_order()) return;
  align_ = SubPlan(planning, "moe_align", {{"E", bounds.experts}, {"k", bounds.k}, {"block", bounds.block}});
  gather_ = SubPlan(planning, "moe_gather",
                    {planning.value("dtype"), dtype_arg("xs_dtype", between_dtype_), {"k", rows_serve}});
}

Dispatch::Rows Dispatch::take_rows(Scratch& scratch, int64_t tokens) const {
  const Sizes now = sizes(tokens);
  return {scratch.take(between_dtype_, {now.rows(), cols_}), scratch.take(QC_I32, {now.listed() / now.block}),
          scratch.take(QC_I32, {now.listed()}), scratch.take(QC_I32, {now.assignments()})};
}

void Dispatch::run(const Call& call, uint64_t offset, const qc_tensor& x, const qc_tensor& ids,
                   Rows& rows) const {
  if (keeps_order()) {
    rows.block_expert.data = ids.data;
    rows.xs.data = x.data;
    rows.xs.dtype = x.dtype;
    rows.xs.strides[0] = x.shape[0] > 1 ? x.strides[0] : 0;
    rows.xs.strides[1] = 1;
    return;
  }
  const Rows listed = rows;
  rows.sorted.shape[0] = rows.xs.shape[0];
  rows.block_expert.shape[0] = rows.xs.shape[0] / bounds_.block;
  run_all(
      [&] {
        align_.run(call, offset,
                   {{"ids", ids},
                    {"sorted", listed.sorted},
                    {"block_expert", listed.block_expert},
                    {"inverse", rows.inverse}});
      },
      [&] {
        gather_.run(call, offset, {{"x", x}, {"sorted", rows.sorted}, {"xs", rows.xs}});
      });
}

}  // namespace qc::moe
