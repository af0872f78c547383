// moe_qgemm: dispatch, one product, and back into the order of the ids.
#include "dispatch.hpp"
#include "operations.hpp"

namespace qc::moe {
namespace {

class ProductByIds {
 public:
  static int64_t rows_serve(const Planning& planning) {
    return planning.integer("x_per_choice") != 0 ? 1 : planning.extent("k");
  }

  static int64_t unsorted_tokens(const Planning& /*planning*/) { return 1; }

  ProductByIds(const Planning& planning, Dispatch dispatch)
      : dispatch_(std::move(dispatch)),
        device_(planning.raw().device),
        dtype_(planning.dtype("dtype")),
        outputs_(planning.extent("N")),
        x_(planning.slot("x")),
        ids_(planning.slot("ids")),
        w_(planning.slot("w")),
        bias_(planning.slot("bias")),
        y_(planning.slot("y")),
        product_(planning, "moe_grouped_qgemm",
                 {planning.value("format"),
                  dtype_arg("dtype", dispatch_.rows_dtype()),
                  dtype_arg("y_dtype", dtype_),
                  dtype_arg("bias_dtype", dtype_),
                  planning.value("activations"),
                  {"C", dispatch_.bounds().rows()},
                  planning.value("N"),
                  planning.value("K"),
                  {"block", dispatch_.bounds().block}}),
        unpermute_(planning, "moe_unpermute_weighted_reduce", {planning.value("dtype"), {"k", 1}}) {}

  [[nodiscard]] uint64_t workspace_bytes() const {
    return take(nullptr, dispatch_.bounds().tokens).bytes + product_.workspace_bytes();
  }

  void run(const Call& call, int64_t tokens) const {
    Between between = take(call.launch().workspace, tokens);
    const qc_tensor& ids = *call.tensor(ids_);
    const Tensor id_of_row(ids.data, QC_I32, {ids.shape[1], 1}, device_);
    const Arg order = dispatch_.keeps_order() ? Arg("ids", id_of_row) : Arg("inverse", between.rows.inverse);
    run_all([&] { dispatch_.run(call, between.bytes, *call.tensor(x_), ids, between.rows); },
            [&] {
              product_.run(call, between.bytes,
                           {{"xs", between.rows.xs},
                            {"block_expert", between.rows.block_expert},
                            call[w_],
                            call[bias_],
                            {"y", between.products}});
            },
            [&] {
              unpermute_.run(call, between.bytes, {{"y", between.products}, order, renamed(call[y_], "out")});
            });
  }

 private:
  struct Between {
    Dispatch::Rows rows;
    Tensor products;
    uint64_t bytes;
  };

  [[nodiscard]] Between take(void* workspace, int64_t tokens) const {
    Scratch scratch(workspace, device_);
    return {dispatch_.take_rows(scratch, tokens),
            scratch.take(dtype_, {dispatch_.sizes(tokens).rows(), outputs_}), scratch.bytes()};
  }

  Dispatch dispatch_;
  Device device_;
  qc_dtype dtype_;
  int64_t outputs_;
  Slot x_, ids_, w_, bias_, y_;
  SubPlan product_, unpermute_;
};

}  // namespace

void add_product_by_ids(Plugin& plugin, int32_t device) {
  plugin.add<ByBlockSize<ProductByIds>>("moe_qgemm", device);
}

}  // namespace qc::moe
