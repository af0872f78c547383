// Calls against tests/core/manifests/hard_cases.yaml.
#include "stage.hpp"

#include <cmath>
#include <random>
#include <set>

using namespace qc;
using namespace qc::test;

namespace {

struct HardCases : Stage {
  Registry furnish() {
    copy_manifest("hard_cases.yaml");
    Puppet& kernels = puppet("kernels");
    for (const char* operation :
         {"attention", "rms_norm", "glu_backward", "act_quant", "int8_gemm", "sample_categorical",
          "moe_align", "kv_cache_scatter", "moe_grouped_qswiglu", "qgemm_qkv", "dequantize"}) {
      kernels.add_kernel({.operation = operation});
    }
    Puppet& formats = puppet("formats");
    formats.add_format("q4", 32, 18);
    formats.add_format("q8", 32, 34);
    formats.add_format("square", 16, 130, "block_rows: 16").block_rows = 16;
    formats.add_format("tiled", 128, 128,
                       "planes: {tile_scale: {dtype: [f16, f32], shape: [ceil_div(N, 128), K / 128]},"
                       " tensor_scale: {dtype: f32, shape: [], optional: true}}",
                       {"tile_scale", "tensor_scale"});
    return open();
  }

  // Plans from the arguments themselves, then runs them.
  Plan call(const char* operation, Args args) const {
    Plan plan = registry.plan(operation, cpu, args);
    plan.run(args);
    return plan;
  }

  Registry registry = furnish();
};

std::set<int64_t> elements_of(const Tensor& view) {
  std::set<int64_t> places;
  for (int64_t i = 0; i < view.elements(); ++i) {
    places.insert(reinterpret_cast<intptr_t>(view.data) / 4 + i / view.shape[1] * view.strides[0] +
                  i % view.shape[1] * view.strides[1]);
  }
  return places;
}

}  // namespace

TEST_CASE_FIXTURE(HardCases, "attention is batched or ragged, with an optional lse") {
  CHECK(json_at(registry.describe(QC_DISCOVERY), "/problems") == "[]");
  const Tensor q = strided(tensor(QC_BF16, {2, 5, 14, 64}), {4480, 64, 320, 1});  // PyTorch's [B, H, L, D]
  const Tensor kv = tensor(QC_BF16, {2, 9, 2, 64});
  const Plan batched =
      call("attention",
           {{"q", q}, {"k", kv}, {"v", kv}, {"o", tensor(QC_BF16, {2, 5, 14, 64})}, {"causal", true}});
  CHECK(seen("Lk") == "9");
  CHECK(seen("causal") == "1");
  for (const char* absent : {"Tq", "scale", "lse"}) CHECK(seen(absent) == "none");
  CHECK(show(batched.shape("lse")) == "f32 [2, 14, 5]");

  const Tensor rq = tensor(QC_BF16, {7, 14, 64});
  const Tensor rkv = tensor(QC_BF16, {11, 2, 64});
  const Tensor ro = tensor(QC_BF16, {7, 14, 64});
  const Tensor cu = tensor(QC_I32, {3});
  const Tensor lse = strided(tensor(QC_F32, {7, 14}), {1, 7});
  std::vector<Arg> ragged{{"q", rq},    {"k", rkv},   {"v", rkv},  {"o", ro},
                          {"lse", lse}, {"cu_q", cu}, {"cu_k", cu}};
  CHECK(show(call("attention_with_lse", ragged).shape("lse")) == "f32 [7, 14]");
  CHECK(seen("B") == "2");
  CHECK(seen("Lq") == "none");
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "the plan was made without Tq, Tk", batched.run(ragged));
  registry.plan("attention", cpu, {{"q", rq}, {"k", rkv}, {"B", 8}}).run(ragged);
  ragged.pop_back();
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "cu_q and cu_k go together", call("attention", ragged));
  ragged.pop_back();
  CHECK_REFUSED(QC_INVALID_SHAPE, "[Tq, Hq, D] when has(cu_q)", call("attention", ragged));
  CHECK_REFUSED(QC_INVALID_SHAPE, "a multiple of KV heads",
                registry.plan("attention", cpu, {{"q", q}, {"Lk", 9}, {"Hkv", 4}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "must be 0 or 1", registry.plan("attention", cpu, {{"causal", 2}}));
}

TEST_CASE_FIXTURE(HardCases, "rms_norm has two outputs, each of which may be its input") {
  const Tensor x = tensor(QC_F16, {3, 64});
  const Tensor residual = tensor(QC_F16, {3, 64});
  const Tensor weight = tensor(QC_F32, {64});
  const auto norm = [&](const Tensor& y, const Tensor& out) {
    call("rms_norm", {{"x", x}, {"weight", weight}, {"residual", residual}, {"y", y}, {"residual_out", out}});
  };
  norm(x, residual);
  CHECK(seen("weight_dtype") == "f32");
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "y is written, but overlaps residual",
                norm(residual, tensor(QC_F16, {3, 64})));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "only share memory exactly", norm(moved(x, 128), residual));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "only share memory exactly", norm(strided(x, {128, 1}), residual));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "needs a residual",
                call("rms_norm", {{"x", x}, {"weight", weight}, {"y", x}, {"residual_out", residual}}));
  const Plan plan = registry.plan("rms_norm", cpu, {{"D", 64}, {"dtype", "bf16"}});
  CHECK(show(plan.shape("weight")) == "bf16 [64]");
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "needs T, which the plan was not given", plan.shape("y"));
}

TEST_CASE_FIXTURE(HardCases, "outputs may interleave, but no two that share an element are accepted") {
  const Plan plan = registry.plan("glu_backward", cpu, {});
  const Tensor base = tensor(QC_F32, {3, 4});
  const Tensor input = tensor(QC_F32, {3, 4});
  const auto accepts = [&](const Tensor& da, const Tensor& db) {
    return outcome_of([&] { plan.run({{"a", input}, {"da", da}, {"db", db}}); }).first == QC_OK;
  };
  CHECK(accepts(strided(base, {8, 1}), moved(strided(base, {8, 1}), 16)));
  CHECK(accepts(strided(base, {8, 2}), moved(strided(base, {8, 2}), 4)));
  std::mt19937 random(6);
  const auto below = [&](unsigned limit) { return static_cast<int64_t>(random() % limit); };
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    const Tensor da = moved(strided(base, {below(20) + 1, below(5)}), 4 * below(40));
    const Tensor db =
        moved(strided(base, {round % 2 == 0 ? da.strides[0] : below(20) + 1, below(5)}), 4 * below(40));
    if (!accepts(da, db)) continue;
    std::set<int64_t> places = elements_of(da);
    places.merge(elements_of(db));
    REQUIRE(places.size() == 24);
    ++accepted;
  }
  CHECK(accepted > 1000);
}

TEST_CASE_FIXTURE(HardCases, "act_quant's scale is static, or has the shape of its granularity") {
  const Tensor x = tensor(QC_BF16, {5, 256});
  const Tensor codes = tensor(QC_E4M3, {5, 256});
  const auto quant = [&](const char* granularity, const Arg& scale, const Arg& more = {"group_size", 128}) {
    return call("act_quant", {{"x", x}, {"codes", codes}, {"granularity", granularity}, scale, more});
  };
  const Tensor one = tensor(QC_F32, {1});
  CHECK(show(quant("tensor", {"static_scale", one}).shape("scale")) == "f32 [1]");
  CHECK(show(quant("token", {"scale", tensor(QC_F32, {5})}).shape("scale")) == "f32 [5]");
  CHECK(show(quant("group", {"scale", tensor(QC_F32, {5, 2})}).shape("scale")) == "f32 [5, 2]");
  CHECK_REFUSED(QC_INVALID_SHAPE, "granularity = token", quant("token", {"scale", one}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "either scale or",
                quant("tensor", {"scale", one}, {"static_scale", tensor(QC_F32, {1})}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "must divide D",
                quant("group", {"static_scale", one}, {"group_size", 100}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "code_dtype = e4m3",
                quant("tensor", {"scale", one}, {"asymmetric", true}));
}

TEST_CASE_FIXTURE(HardCases, "a scale of [M] or [1] does not decide M") {
  const Tensor xq = tensor(QC_I8, {6, 32});
  for (const int64_t scales : {1, 6}) {
    call("int8_gemm", {{"x_scale", tensor(QC_F32, {scales})}, {"xq", xq}});
    CHECK(seen("M") == "6");
  }
  CHECK_REFUSED(QC_INVALID_SHAPE, "f32 [M] or f32 [1]",
                call("int8_gemm", {{"x_scale", tensor(QC_F32, {2})}, {"xq", xq}}));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "must be dense",
                call("int8_gemm", {{"x_scale", tensor(QC_F32, {1})}, {"xq", strided(xq, {64, 1})}}));
}

TEST_CASE_FIXTURE(HardCases, "sampling parameters are numbers or tensors, chosen at each run") {
  const Plan plan = registry.plan("sample_categorical", cpu, {{"R", 8}, {"V", 50257}, {"top_k", 40}});
  const auto sample = [&](const Arg& parameter, const Arg& seed = {"seed", 1}) {
    plan.run({{"logits", tensor(QC_F32, {3, 50257})}, {"token", tensor(QC_I32, {3})}, parameter, seed});
  };
  sample({"temperature", tensor(QC_F32, {3})}, {"seed", tensor(QC_U32, {})});
  CHECK(seen("temperature") == "f32 [3] by [1]");
  CHECK(seen("seed") == "u32 [] by []");
  CHECK(seen("top_k") == "40");
  sample({"temperature", 2});
  CHECK(seen("temperature") == "2.000000");
  CHECK(show(plan.shape("bitmask")) == "i32 [8, 1571]");
  CHECK(show(plan.shape("top_p")) == "f32 [8]");
  CHECK_REFUSED(QC_INVALID_SHAPE, "top_p is f32 [8], but must be f32 [R]",
                sample({"top_p", tensor(QC_F32, {8})}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "top_p is 1.5, but must be at most 1", sample({"top_p", 1.5}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "must be a number", sample({"top_p", std::nan("")}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "missing seed", sample({"top_p", 0.5}, {"top_k", 1}));
}

TEST_CASE_FIXTURE(HardCases, "moe_align's outputs have computed lengths") {
  const Plan plan = registry.plan("moe_align", cpu, {{"T", 8192}, {"k", 8}, {"E", 128}});
  CHECK(show(plan.shape("sorted")) == "i32 [69504]");
  const auto align = [&](int64_t capacity) {
    plan.run({{"ids", tensor(QC_I32, {3, 8})},
              {"sorted", tensor(QC_I32, {capacity})},
              {"block_expert", tensor(QC_I32, {125})},
              {"offsets", tensor(QC_I32, {129})},
              {"inverse", tensor(QC_I32, {24})}});
  };
  align(4000);
  CHECK(seen("T") == "3");
  CHECK_REFUSED(QC_INVALID_SHAPE, "sorted is i32 [3992]", align(3992));
}

TEST_CASE_FIXTURE(HardCases, "a paged cache holds the keys' dtype, fp8 or a weight format") {
  const auto scatter = [&](const char* format, qc_dtype dtype, int64_t row, const Arg& scale = qc_arg{}) {
    call("kv_cache_scatter", {{"kv_format", format},
                              {"k", tensor(QC_F16, {3, 2, 64})},
                              {"slot_mapping", tensor(QC_I64, {3})},
                              {"k_cache", tensor(dtype, {10, 16, 2, row})},
                              scale});
    return seen("kv_format");
  };
  CHECK(scatter("auto", QC_F16, 64) == "auto");
  CHECK(scatter("FP8", QC_E4M3, 64, {"k_scale", tensor(QC_F32, {2})}) == "fp8");
  CHECK(scatter("Q8", QC_U8, 68) == "q8");
  CHECK_REFUSED(QC_INVALID_SHAPE, "kv_format.block_bytes = 18", scatter("q4", QC_U8, 68));
  CHECK_REFUSED(QC_UNSUPPORTED_DTYPE, "kv_format = auto", scatter("auto", QC_U8, 64));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "k_scale goes with fp8", scatter("fp8", QC_E4M3, 64));
  CHECK_REFUSED(QC_INVALID_SHAPE, "block must divide D", scatter("tiled", QC_U8, 0));
  CHECK_REFUSED(QC_UNSUPPORTED_FORMAT, "did you mean \"auto\"?", scatter("atuo", QC_F16, 64));
}

TEST_CASE_FIXTURE(HardCases, "expert weights lie back to back") {
  Weights w = placed(registry.weights("q4", 96, 64, cpu, Layout::prepared, 8));
  const auto multiply = [&](int64_t rows) {
    call("moe_grouped_qswiglu", {{"w", w},
                                 {"xs", tensor(QC_BF16, {rows, 64})},
                                 {"block_expert", tensor(QC_I32, {2})},
                                 {"y", tensor(QC_BF16, {rows, 48})}});
  };
  multiply(64);
  CHECK(seen("E") + " " + seen("I") == "8 48");
  CHECK_REFUSED(QC_INVALID_SHAPE, "whole blocks", multiply(65));
  w.bytes += 128;
  CHECK_REFUSED(QC_INVALID_SHAPE, "8 x 96 x 64 prepared weights in q4 take 49152", multiply(64));
  w.rows = 95;
  CHECK_REFUSED(QC_INVALID_SHAPE, "must be [E, 2 * I, K]", multiply(64));
}

TEST_CASE_FIXTURE(HardCases, "one call takes weights of different formats") {
  const Weights wq = placed(registry.weights("q4", 64, 32, cpu, Layout::prepared));
  const Weights wk = placed(registry.weights("q8", 16, 32));
  const Weights wv = placed(registry.weights("square", 16, 32));
  CHECK(wv.bytes == 260);
  CHECK_REFUSED(QC_INVALID_SHAPE, "pad N to 32", registry.weights("square", 17, 32));
  const Tensor x = tensor(QC_F16, {1, 32});
  const Tensor y = tensor(QC_F16, {1, 96});
  const Plan three = call("qgemm_qkv", {{"x", x}, {"wq", wq}, {"wk", wk}, {"wv", wv}, {"y", y}});
  CHECK(seen("format") + " " + seen("k_format") + " " + seen("v_format") == "q4 q8 square");
  CHECK_REFUSED(QC_UNSUPPORTED_FORMAT, "wk is in the format \"square\"",
                three.run({{"x", x}, {"wq", wq}, {"wk", wv}, {"wv", wk}, {"y", y}}));
  const Plan two = call("qgemm_qkv", {{"x", x}, {"wq", wq}, {"wk", wk}, {"y", tensor(QC_F16, {1, 80})}});
  CHECK(seen("wv") == "none");
  CHECK(show(two.shape("y")) == "f16 [1, 80]");
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "made without Nv",
                two.run({{"x", x}, {"wq", wq}, {"wk", wk}, {"wv", wv}, {"y", y}}));
}

TEST_CASE_FIXTURE(HardCases, "planes are checked, and reach the kernel in the manifest's order") {
  Weights w = placed(registry.weights("tiled", 130, 256));
  Tensor dense = tensor(QC_F32, {130, 256});
  const auto decode = [&](const std::vector<Arg>& planes) {
    w.planes = planes.data();
    w.plane_count = planes.size();
    call("dequantize", {{"w", w}, {"dense", dense}});
    return seen("w");
  };
  const Tensor tiles = tensor(QC_F32, {2, 2});
  CHECK(show(registry.plane_shape(w, "tile_scale")) == "f16 [2, 2]");
  CHECK(decode({{"tile_scale", tiles}}) ==
        "tiled [1, 130, 256]; tile_scale: f32 [2, 2] by [2, 1]; tensor_scale: none");
  CHECK_CONTAINS(decode({{"tensor_scale", tensor(QC_F32, {})}, {"tile_scale", tiles}}),
                 "[2, 1]; tensor_scale: f32 []");
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "w: tiled needs the plane tile_scale", decode({}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "did you mean \"tile_scale\"?", decode({{"tile_scales", tiles}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "given twice", decode({{"tile_scale", tiles}, {"tile_scale", tiles}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "must be a tensor", decode({{"tile_scale", 1.0}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "is on cuda:0",
                decode({{"tile_scale", tensor(QC_F16, {2, 2}, cuda())}}));
  CHECK_REFUSED(QC_INVALID_ARGUMENT, "overlaps tile_scale",
                decode({{"tile_scale", Tensor(dense.data, QC_F16, {2, 2})}}));
  CHECK_REFUSED(QC_UNSUPPORTED_DTYPE, "must be f16 or f32",
                decode({{"tile_scale", tensor(QC_BF16, {2, 2})}}));
  CHECK_REFUSED(QC_INVALID_SHAPE, "is [1, 2], but must be [2, 2]",
                decode({{"tile_scale", tensor(QC_F16, {1, 2})}}));
  CHECK_REFUSED(QC_UNSUPPORTED_LAYOUT, "must be dense", decode({{"tile_scale", strided(tiles, {4, 1})}}));

  w = placed(registry.weights("tiled", 130, 256, cpu, Layout::canonical, 3));
  CHECK(show(registry.plane_shape(w, "tensor_scale")) == "f32 [3]");
  CHECK_REFUSED(QC_INVALID_SHAPE, "when E == 1", decode({}));
  dense = tensor(QC_F32, {3, 130, 256});
  CHECK_REFUSED(QC_INVALID_SHAPE, "must be [3, 2, 2]", decode({{"tile_scale", tiles}}));
  CHECK_NOTHROW(decode({{"tile_scale", tensor(QC_F16, {3, 2, 2})}}));
}
