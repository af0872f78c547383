// fp8_raw's planes of scales, and the scale that bitnet picks.
#include "routes.hpp"

#include <cmath>

namespace qc::test {
namespace {

constexpr int64_t tile = 128;
constexpr int64_t rows = 200;
constexpr int64_t cols = 3 * tile;

// The dtype of each plane, or 0 when it is absent.
struct Planes {
  qc_dtype tile_scale;
  qc_dtype row_scale;
  qc_dtype tensor_scale;

  [[nodiscard]] std::string name() const {
    return "tile_scale " + name_of(tile_scale) + (row_scale != 0 ? ", row_scale " + name_of(row_scale) : "") +
           (tensor_scale != 0 ? ", tensor_scale" : "");
  }
};

constexpr std::array<Planes, 5> plane_choices{{{QC_F32, 0, 0},
                                               {QC_F16, QC_F32, 0},
                                               {QC_F32, 0, QC_F32},
                                               {QC_F16, QC_F16, QC_F32},
                                               {QC_F32, QC_BF16, QC_F32}}};

float e4m3(uint8_t code) {
  const int exponent = code / 8 % 16;
  const auto fraction = static_cast<float>(code % 8);
  const float size = exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return code < 128 ? size : -size;
}

// Random codes and scales, canonical and on the CPU, decoded here.
Matrix scaled_matrix(const Planes& choice, int64_t experts) {
  host::Bytes codes = host::random_bytes(experts * rows * cols, 1);
  std::replace_if(
      codes.begin(), codes.end(), [](uint8_t code) { return code % 128 == 127; }, 0);
  Matrix matrix{host::load_weights(registry(), "fp8_raw", {rows, cols, experts}, codes, cpu), {}};

  std::vector<host::Plane> planes;
  host::Random random(2);
  const auto add_plane = [&](const char* name, qc_dtype dtype, float least) {
    Tensor like = registry().plane_shape(matrix.weights.view(), name);
    Floats values(like.elements(), 1);
    if (dtype == 0) return values;
    for (float& value : values) value = least * (1 + static_cast<float>(random.below(1 << 20)) / 500000);
    like.dtype = dtype;
    planes.push_back({name, host::OwnedTensor(registry(), like)});
    planes.back().tensor.write(values);
    return planes.back().tensor.read();
  };
  const Floats of_tensor = add_plane("tensor_scale", choice.tensor_scale, 0.2F);
  const Floats of_tile = add_plane("tile_scale", choice.tile_scale, 3e-4F);
  const Floats of_row = add_plane("row_scale", choice.row_scale, 1.1F);
  matrix.weights.set_planes(planes);

  for (int64_t i = 0; i < std::ssize(codes); ++i) {
    const int64_t expert = i / (rows * cols);
    const int64_t tile_row = expert * ((rows + tile - 1) / tile) + i / cols % rows / tile;
    const double scale =
        double{of_tile[tile_row * (cols / tile) + i % cols / tile]} * of_row[i / cols] * of_tensor[expert];
    matrix.decoded.push_back(static_cast<float>(scale * e4m3(codes[i])));
  }
  return matrix;
}

ON_BOTH_DEVICES("fp8_raw decodes with its tile, row and tensor scales") {
  for (const Planes& choice : plane_choices) {
    // Three roundings against our one; with a single scale there is no difference.
    const float slack = choice.row_scale != 0 || choice.tensor_scale != 0 ? 0x1p-22F : 0;
    for (const int64_t experts : {1, 2}) {
      const Matrix matrix = scaled_matrix(choice, experts);
      for (const Layout layout : layouts) {
        INFO(choice.name(), ", ", experts, " experts, ", name_of(layout));
        const Floats actual =
            host::dequantize(registry(), place(matrix.weights, device, layout).view()).read();
        const auto close = [&](float a, float b) { return std::fabs(a - b) <= slack * std::fabs(b); };
        const auto first_wrong =
            std::mismatch(actual.begin(), actual.end(), matrix.decoded.begin(), close).first;
        CHECK(first_wrong - actual.begin() == std::ssize(matrix.decoded));
      }
    }
  }
}

// With several experts it uses the last.
void check_scaled_product(const Route& route, const Matrix& matrix, int64_t tokens, bool gated) {
  const auto expert = static_cast<int32_t>(matrix.weights.view().experts - 1);
  INFO("M = ", tokens, ", expert ", expert, ", gated ", gated);
  const host::OwnedWeights w = place(matrix.weights, route.device, route.layout);
  const Floats x = route.values(tokens * cols, 1);
  const int64_t outputs = gated ? rows / 2 : rows;
  const char* ungrouped = gated ? "qgemm_glu" : "qgemm";
  Invocation call(route, expert > 0 ? "moe_grouped_qgemm" : ungrouped);
  call.add({"w", w.view()});
  call.input(expert > 0 ? "xs" : "x", x, {tokens, cols});
  const Floats bias = route.values((expert + 1) * rows, 2);
  if (expert > 0) {
    call.input("bias", bias, {expert + 1, rows});
    call.integers("block_expert", std::vector<int32_t>((tokens + 31) / 32, expert));
  } else {
    call.input("bias", bias, {rows});
  }
  const host::OwnedTensor& y = call.output("y", {tokens, outputs});
  call.run();
  const Exact sums = matrix.sums(x, bias, expert);
  route.check_rows(y.read(), gated ? Gate{"swiglu"}.apply(sums, outputs) : sums, outputs);
}

ON_BOTH_DEVICES("products with fp8_raw apply its tile, row and tensor scales") {
  std::vector<Matrix> matrices;
  matrices.reserve(plane_choices.size());
  for (const Planes& choice : plane_choices) matrices.push_back(scaled_matrix(choice, 1));
  const Matrix grouped = scaled_matrix(plane_choices.back(), 2);
  const auto check_products = [&](const Route& route) {
    for (size_t i = 0; i < matrices.size(); ++i) {
      INFO(plane_choices[i].name());
      check_scaled_product(route, matrices[i], few_and_many[i % 2], false);
    }
    check_scaled_product(route, matrices.back(), few_and_many[1], true);
    check_scaled_product(route, grouped, few_and_many[1], false);
  };
  // Thrice, to meet each dtype.
  for_each_route(device, check_products, {"fp8_raw", "fp8_raw", "fp8_raw"});
}

ON_BOTH_DEVICES("bitnet keeps ternary weights exactly") {
  constexpr int64_t block = 32;
  host::Random random(1);
  Floats values;
  for (int64_t index = 0; index < 40 * cols / block; ++index) {
    const float scale = host::from_f16(static_cast<uint16_t>(1 + random.below(0x7BFF)));
    // From blocks with no zeros to blocks with nothing else.
    for (int64_t i = 0; i < block; ++i) {
      const float sign = random.below(2) == 0 ? 1 : -1;
      values.push_back(random.below(block) < index % (block + 1) ? 0 : sign * scale);
    }
  }
  const auto dense = host::make_tensor(registry(), values, QC_F32, {40, cols}, device);
  const host::OwnedWeights packed = host::quantize(registry(), "bitnet", dense.view());
  CHECK_SAME_BYTES(host::read_bytes(host::dequantize(registry(), packed.view()).buffer()),
                   host::read_bytes(dense.buffer()), sizeof(float));
}

}  // namespace
}  // namespace qc::test
