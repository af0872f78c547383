// qgemm_int against its definition in 64-bit integers and fp64.
#include "common/reference.hpp"
#include "tile_shapes.hpp"
#include "vectors.hpp"

#include <cmath>
#include <deque>
#include <numeric>

namespace qc::test {
namespace {

using Floats = std::vector<float>;
using Codes = std::vector<int8_t>;

struct Product {
  Extents size;
  Codes xq;
  Floats x_scale;
  Codes w;
  Floats w_scale;  // with `ternary`, one for each block of 32
  std::vector<int32_t> x_zero = {};
  Floats bias = {};
  qc_dtype dtype = QC_F32;
  std::optional<Layout> ternary = {};
};

Codes random_codes(int64_t count, uint64_t seed) {
  const host::Bytes bytes = host::random_bytes(count, seed);
  return {bytes.begin(), bytes.end()};
}

Floats random_scales(int64_t count, uint64_t seed) {
  Floats scales = host::normal_values(count, seed, 0.004F);
  for (float& scale : scales) scale = std::fabs(scale) + 0.001F;
  return scales;
}

// The bits of `turn` choose the extras, and its remainder by 3 the dtype.
Product random_product(Extents size, uint64_t turn) {
  const int64_t m = size.m, n = size.n, k = size.k;
  Product product{size, random_codes(m * k, turn), random_scales(turn % 8 == 4 ? 1 : m, turn),
                  random_codes(n * k, ~turn), random_scales(n, ~turn)};
  product.dtype = float_dtypes[turn % 3];
  if (turn % 2 == 1) product.bias = host::round_to(host::normal_values(n, turn), product.dtype);
  if (turn % 4 >= 2) {
    const Codes zeros = random_codes(turn % 8 == 6 ? 1 : m, turn + 1);
    product.x_zero.assign(zeros.begin(), zeros.end());
  }
  return product;
}

// Its weights are -1, 0, 1 and the 2 of the reserved code.
Product random_ternary(Extents size, uint64_t turn, Layout layout) {
  Product product = random_product(size, turn);
  for (int8_t& weight : product.w) weight = static_cast<int8_t>((weight & 3) - 1);
  product.w_scale = host::round_to(host::normal_values(std::ssize(product.w) / 32, turn, 0.1F), QC_F16);
  product.x_zero = {};
  product.ternary = layout;
  return product;
}

host::OwnedWeights pack_ternary(const Product& product, Device device) {
  host::Bytes bytes(product.w_scale.size() * 10);
  for (size_t block = 0; block < product.w_scale.size(); ++block) {
    const uint16_t scale = host::to_f16(product.w_scale[block]);
    std::memcpy(&bytes[10 * block], &scale, 2);
    for (size_t i = 0; i < 32; ++i)
      bytes[10 * block + 2 + i / 4] |= (product.w[32 * block + i] + 1) << (i % 4 * 2);
  }
  return place(host::load_weights(registry(), "bitnet", {product.size.n, product.size.k}, bytes, cpu), device,
               product.ternary.value_or(Layout::canonical));
}

struct Result {
  host::OwnedTensor y;
  Fault fault;
};

Result multiply(const Product& product, Device device, const std::string& variant = "auto") {
  const auto [m, n, k] = product.size;
  std::deque<host::OwnedTensor> tensors;
  std::vector<Arg> args{{"variant", variant}};
  const auto add = [&](const char* name, const host::OwnedTensor& tensor) {
    args.emplace_back(name, tensors.emplace_back(tensor).view());
  };
  add("xq", upload(product.xq, Tensor(nullptr, QC_I8, {m, k}), device));
  add("x_scale", upload(product.x_scale, QC_F32, device));
  host::OwnedWeights packed;
  if (product.ternary) {
    packed = pack_ternary(product, device);
    args.emplace_back("wq", packed.view());
  } else {
    add("w", upload(product.w, Tensor(nullptr, QC_I8, {n, k}), device));
    add("w_scale", upload(product.w_scale, QC_F32, device));
  }
  if (!product.x_zero.empty()) {
    std::vector<int32_t> sums;
    for (auto row = product.w.begin(); std::ssize(sums) < n; row += k)
      sums.push_back(std::accumulate(row, row + k, 0));
    add("x_zero", upload(product.x_zero, QC_I32, device));
    add("w_rowsum", upload(sums, QC_I32, device));
  }
  if (!product.bias.empty())
    add("bias", host::make_tensor(registry(), product.bias, product.dtype, {n}, device));
  const host::OwnedTensor y(registry(), product.dtype, {m, n}, device);
  const auto stream = host::Stream::default_of(registry(), device);
  stream.fill(y.buffer().data(), 0xFF, y.buffer().bytes());
  stream.synchronize();
  add("y", y);
  return {y, run_for_fault("qgemm_int", device, args)};
}

std::vector<double> definition(const Product& product) {
  const int64_t k = product.size.k;
  const int64_t block = product.ternary ? 32 : k;
  std::vector<double> y;
  for (int64_t m = 0; m < product.size.m; ++m) {
    const int64_t zero = product.x_zero.empty() ? 0 : product.x_zero[m % std::ssize(product.x_zero)];
    for (int64_t n = 0; n < product.size.n; ++n) {
      double sum = 0;
      for (int64_t first = 0; first < k; first += block) {
        int64_t dot = 0;
        for (int64_t i = first; i < first + block; ++i)
          dot += (product.xq[m * k + i] - zero) * product.w[n * k + i];
        sum += static_cast<double>(dot) * product.w_scale[(n * k + first) / block];
      }
      y.push_back(sum * product.x_scale[m % std::ssize(product.x_scale)] +
                  (product.bias.empty() ? 0 : product.bias[n]));
    }
  }
  return y;
}

// On Hopper, auto is tile_sm90.
std::vector<std::string> variants(Device device) {
  if (device.type == QC_CPU) return {"auto"};
  return {"auto", "tile_sm80"};
}

std::string name_of(const Product& product) {
  return "M=" + std::to_string(product.size.m) + " N=" + std::to_string(product.size.n) +
         " K=" + std::to_string(product.size.k) + " " + test::name_of(product.dtype) +
         (product.x_zero.empty() ? "" : " +x_zero") + (product.bias.empty() ? "" : " +bias") +
         (product.ternary ? " bitnet " + test::name_of(*product.ternary) : "");
}

void check_product(const Product& product, Device device) {
  const std::vector<double> expected = definition(product);
  for (const std::string& variant : variants(device)) {
    const Result result = multiply(product, device, variant);
    const host::RowError error = host::row_error(result.y.read(), expected, product.size.n);
    INFO(name_of(product), " ", variant, ", row ", error.row, " ", result.fault.error);
    CHECK(result.fault.status_word == 0);
    CHECK(error.relative <= host::row_tolerance(product.dtype));
  }
}

ON_BOTH_DEVICES("a small int8 product, worked out") {
  Product product{{2, 2, 3}, {1, 2, 3, -128, 127, 0}, {0.5F, 2}, {1, 1, 1, -128, 0, 2}, {1, 0.25F}};
  CHECK(multiply(product, device).y.read() == Floats{3, -15.25F, -2, 8192});
  product.x_zero = {1, -2};
  product.bias = {10, 20};
  CHECK(multiply(product, device).y.read() == Floats{11.5F, 20.5F, 20, 8086});
}

ON_BOTH_DEVICES("int8 products agree with the definition") {
  uint64_t turn = 0;
  for (const Extents size :
       {Extents{1, 1, 1}, {1, 40, 4112}, {17, 33, 131}, {65, 72, 16}, {130, 100, 300}, {70000, 8, 16}}) {
    for (int i = 0; i < 8; ++i) check_product(random_product(size, turn++), device);
  }
}

ON_BOTH_DEVICES("ternary products agree with the definition") {
  uint64_t turn = 0;
  for (const Extents size :
       {Extents{1, 40, 32}, {9, 33, 4128}, {33, 64, 1056}, {100, 50, 160}, {70000, 3, 32}}) {
    for (int i = 0; i < 3; ++i, ++turn) {
      for (const Layout layout : layouts) check_product(random_ternary(size, turn, layout), device);
    }
  }
}

ON_BOTH_DEVICES("integer sums are exact, even where the zero's term cancels them or passes 32 bits") {
  constexpr int k = 131056;
  Product product{{2, 1, k}, Codes(2 * size_t{k}, -128), {1, 1}, Codes(k, -128), {1}, {-128, 1 << 20}};
  product.xq[77] = -127;
  for (const std::string& variant : variants(device))
    CHECK(multiply(product, device, variant).y.read() ==
          Floats{-128, static_cast<float>(128.0 * k * (128 + (1 << 20)))});
}

ON_BOTH_DEVICES("with no columns, y is the bias") {
  for (const Product& product :
       {random_product({3, 40, 0}, 3), random_ternary({3, 40, 0}, 5, Layout::prepared)})
    CHECK(multiply(product, device).y.read()[2 * 40 + 39] == product.bias[39]);
}

ON_BOTH_DEVICES("a bad scale is a fault, and spoils no other row") {
  for (const std::string& variant : variants(device)) {
    for (const float bad : {-1.0F, NAN, INFINITY}) {
      for (Product product :
           {random_product({3, 40, 64}, 0), random_ternary({3, 40, 64}, 0, Layout::prepared)}) {
        INFO(name_of(product), " ", variant, " ", bad);
        const float last = multiply(product, device, variant).y.read().back();
        product.x_scale[1] = bad;
        const Result result = multiply(product, device, variant);
        check_fault(result.fault, device, "x_scale[1] is ");
        CHECK(result.y.read().back() == last);
      }
      Product product = random_product({3, 40, 64}, 0);
      product.w_scale[39] = bad;
      check_fault(multiply(product, device, variant).fault, device, "w_scale[39] is ");
    }
  }
}

TEST_CASE("every tile gives the CPU's bits" * doctest::test_suite("gpu")) {
  const std::optional<Device> device = gpu();
  if (!device) return;
  uint64_t turn = 0;
  for (const Extents size : tile_shapes) {
    const Product product = random_product(size, turn++);
    const host::Bytes expected = host::read_bytes(multiply(product, cpu).y.buffer());
    for (const std::string& variant : variants(*device)) {
      INFO(name_of(product), " ", variant);
      CHECK_SAME_BYTES(host::read_bytes(multiply(product, *device, variant).y.buffer()), expected,
                       qc_dtype_bytes(product.dtype));
    }
  }
}

ON_BOTH_DEVICES("rows may lie more than 2^32 bytes apart") {
  constexpr int64_t stride = (int64_t{1} << 32) + 256;
  const Product product = random_product({2, 2, 32}, 8);
  const Floats expected = multiply(product, cpu).y.read();
  // The rows of xq, w and y interleave in one buffer, whose middle is never touched.
  const Buffer memory = registry().allocate(device, stride + 256);
  const auto spread = [&](int64_t offset, qc_dtype dtype, int64_t cols) {
    Tensor view(static_cast<char*>(memory.data()) + offset, dtype, {2, cols}, device);
    view.strides[0] = stride / static_cast<int64_t>(qc_dtype_bytes(dtype));
    view.strides[1] = 1;
    return view;
  };
  for (int64_t row = 0; row < 2; ++row) {
    memory.write(&product.xq[32 * row], 32, row * stride);
    memory.write(&product.w[32 * row], 32, row * stride + 64);
  }
  const auto x_scale = upload(product.x_scale, QC_F32, device);
  const auto w_scale = upload(product.w_scale, QC_F32, device);
  for (const std::string& variant : variants(device)) {
    Floats second_row(2);
    memory.write(second_row.data(), 8, stride + 128);
    registry().call("qgemm_int", {{"xq", spread(0, QC_I8, 32)},
                                  {"w", spread(64, QC_I8, 32)},
                                  {"y", spread(128, QC_F32, 2)},
                                  {"x_scale", x_scale.view()},
                                  {"w_scale", w_scale.view()},
                                  {"variant", variant}});
    memory.read(second_row.data(), 8, stride + 128);
    CHECK(second_row == Floats{expected[2], expected[3]});
  }
}

TEST_CASE("qgemm_int names the rule that a call breaks") {
  const host::OwnedTensor xq(registry(), QC_I8, {2, 32}, cpu);
  const host::OwnedTensor y(registry(), QC_F16, {2, 2}, cpu);
  const auto scales = upload(Floats{1, 1}, QC_F32, cpu);
  const auto zeros = upload(std::vector<int32_t>{0, 0}, QC_I32, cpu);
  const host::OwnedWeights ternary(registry(), "bitnet", {2, 32}, cpu);
  const auto refused = [&](std::vector<Arg> args) {
    args.insert(args.end(), {{"xq", xq.view()}, {"x_scale", scales.view()}, {"y", y.view()}});
    return refusal("qgemm_int", args);
  };
  CHECK_CONTAINS(refused({{"w", xq.view()}}), "as w and w_scale");
  CHECK_CONTAINS(refused({{"w", xq.view()}, {"w_scale", scales.view()}, {"x_zero", zeros.view()}}),
                 "needs w_rowsum");
  CHECK_CONTAINS(refused({{"wq", ternary.view()}, {"x_zero", zeros.view()}}), "no x_zero");
  CHECK_CONTAINS(refused({{"format", "bitnet"}}), "as wq alone");
  CHECK_CONTAINS(refused({{"format", "q4_0"}}), "there is one for bitnet, int8");
}

}  // namespace
}  // namespace qc::test
