// act_quant against values worked out beforehand, and against a replay of its definition in fp64.
#include "vectors.hpp"

#include <cmath>

namespace qc::test {
namespace {

using Floats = std::vector<float>;
using Integers = std::vector<int32_t>;

struct Request {
  qc_dtype codes = QC_I8;
  std::string granularity = "token";
  bool asymmetric = false;
  bool pow2_scale = false;
  float amax_floor = 0;
  int64_t group_size = 8;
  qc_dtype dtype = QC_F32;
  Floats static_scale = {};
  Integers static_zero = {};
};

struct Encoded {
  Integers codes;  // int8 with its sign, fp8 as a byte
  Floats scale;
  Integers zero;
  Fault fault = {};
};

Encoded encode(Device device, const Floats& values, int64_t rows, const Request& request) {
  const int64_t cols = std::ssize(values) / rows;
  const auto x = host::make_tensor(registry(), values, request.dtype, {rows, cols}, device);
  const host::OwnedTensor codes(registry(), request.codes, {rows, cols}, device);
  Tensor like(nullptr, QC_F32, {request.granularity == "tensor" ? 1 : rows});
  if (request.granularity == "group") like = Tensor(nullptr, QC_F32, {rows, cols / request.group_size});
  const bool is_static = !request.static_scale.empty();
  const auto scale = upload(is_static ? request.static_scale : Floats(like.elements(), NAN), like, device);
  like.dtype = QC_I32;
  const auto zero =
      upload(request.static_zero.empty() ? Integers(like.elements()) : request.static_zero, like, device);
  std::vector<Arg> args{{"x", x.view()},
                        {"codes", codes.view()},
                        {is_static ? "static_scale" : "scale", scale.view()},
                        {"granularity", request.granularity},
                        {"group_size", request.group_size},
                        {"asymmetric", request.asymmetric},
                        {"pow2_scale", request.pow2_scale},
                        {"amax_floor", double{request.amax_floor}}};
  if (request.asymmetric) args.emplace_back(is_static ? "static_zero" : "zero", zero.view());
  const Fault fault = run_for_fault("act_quant", device, args);
  Encoded out{{}, scale.read(), download<int32_t>(zero), fault};
  for (const uint8_t code : download<uint8_t>(codes))
    out.codes.push_back(request.codes == QC_I8 ? int{static_cast<int8_t>(code)} : int{code});
  return out;
}

void check_same(const Encoded& actual, const Encoded& expected) {
  CHECK(actual.fault.error == "");
  CHECK(actual.fault.status_word == 0);
  CHECK_SAME_BYTES(bytes_of(actual.scale), bytes_of(expected.scale), 4);
  CHECK_SAME_BYTES(bytes_of(actual.zero), bytes_of(expected.zero), 4);
  CHECK_SAME_BYTES(bytes_of(actual.codes), bytes_of(expected.codes), 4);
}

// The values of an fp8 type's finite codes from +0 up.
const std::vector<double>& fp8_values(qc_dtype codes) {
  const auto table = [](int steps, int bias, int count) {
    std::vector<double> values;
    for (int code = 0; code < count; ++code) {
      const double fraction = static_cast<double>(code % steps) / steps;
      values.push_back(code < steps ? std::ldexp(fraction, 1 - bias)
                                    : std::ldexp(1 + fraction, code / steps - bias));
    }
    return values;
  };
  static const std::vector<double> e4m3 = table(8, 7, 0x7F);
  static const std::vector<double> e5m2 = table(4, 15, 0x7C);
  return codes == QC_E4M3 ? e4m3 : e5m2;
}

int32_t nearest_fp8(double value, qc_dtype codes) {
  const std::vector<double>& values = fp8_values(codes);
  const auto above = std::lower_bound(values.begin() + 1, values.end() - 1, std::fabs(value));
  const double midpoint = (above[-1] + above[0]) / 2;
  auto code = static_cast<int32_t>(above - values.begin());
  if (std::fabs(value) < midpoint || (std::fabs(value) == midpoint && code % 2 == 1)) --code;
  return code + (std::signbit(value) ? 0x80 : 0);
}

// Each step is done in fp64 and rounded to f32, which gives the bits of the f32 operation.
double f32(double value) { return static_cast<float>(value); }

std::pair<double, double> replay_scaling(std::span<const float> span, const Request& request) {
  const double low = *std::min_element(span.begin(), span.end());
  const double high = *std::max_element(span.begin(), span.end());
  if (request.asymmetric && low != high) {
    const double scale = f32(f32(high - low) / 255);
    return {scale, std::nearbyint(f32(-128 - f32(low / scale)))};
  }
  const double largest = request.codes == QC_I8 ? 127 : fp8_values(request.codes).back();
  const double scale = f32(std::max({std::fabs(low), std::fabs(high), double{request.amax_floor}}) / largest);
  return {request.pow2_scale ? std::exp2(std::ceil(std::log2(scale))) : scale, 0};
}

Encoded replay(const Floats& values, int64_t rows, const Request& request) {
  size_t length = values.size() / (request.granularity == "token" ? rows : 1);
  if (request.granularity == "group") length = request.group_size;
  Encoded out;
  for (size_t index = 0; index < values.size() / length; ++index) {
    const auto span = std::span(values).subspan(index * length, length);
    auto [scale, zero] = replay_scaling(span, request);
    if (!request.static_scale.empty()) scale = request.static_scale[index];
    if (!request.static_zero.empty()) zero = request.static_zero[index];
    out.scale.push_back(static_cast<float>(scale));
    out.zero.push_back(static_cast<int32_t>(zero));
    for (const float value : span) {
      const double quotient = scale == 0 ? 0 : f32(value / scale);
      const double level =
          std::clamp(std::nearbyint(quotient) + zero, request.asymmetric ? -128.0 : -127.0, 127.0);
      out.codes.push_back(request.codes == QC_I8 ? static_cast<int32_t>(level)
                                                 : nearest_fp8(quotient, request.codes));
    }
  }
  return out;
}

ON_BOTH_DEVICES("int8 rounds ties to even, and saturates at 127 either way") {
  check_same(encode(device, {254, -254, 1, 3, 5, -3, -0.0F, 100.9F}, 1, {}),
             {{127, -127, 0, 2, 2, -2, 0, 50}, {2}, {0}});
  check_same(encode(device, {1000, -1000, 63.5F, -64, 0.25F, 0.75F, 0, 1}, 1, {.static_scale = {0.5F}}),
             {{127, -127, 127, -127, 0, 2, 0, 2}, {0.5F}, {0}});
}

ON_BOTH_DEVICES("fp8 rounds ties to even, saturates, keeps -0 and has one NaN") {
  const Floats e4m3{1,   1.0625F, 1.1875F,  448,       1e9F,    -0.0F,   0x1p-10F, 0x3p-10F,
                    NAN, -NAN,    INFINITY, -INFINITY, -1e-30F, 0x1p-6F, 464,      3e38F};
  check_same(encode(device, e4m3, 2, {.codes = QC_E4M3, .static_scale = {1, 1}}),
             {{0x38, 0x38, 0x3A, 0x7E, 0x7E, 0x80, 0, 2, 0x7F, 0x7F, 0x7E, 0xFE, 0x80, 0x08, 0x7E, 0x7E},
              {1, 1},
              {0, 0}});
  const Floats e5m2{1,   1.125F, 1.375F,   57344,     -1e9F,   -0.0F,    0x1p-17F, 0x3p-17F,
                    NAN, -NAN,   INFINITY, -INFINITY, -1e-30F, 0x1p-14F, 61440,    3e38F};
  check_same(encode(device, e5m2, 2, {.codes = QC_E5M2, .static_scale = {1, 1}}),
             {{0x3C, 0x3C, 0x3E, 0x7B, 0xFB, 0x80, 0, 2, 0x7D, 0x7D, 0x7B, 0xFB, 0x80, 0x04, 0x7B, 0x7B},
              {1, 1},
              {0, 0}});
  check_same(encode(device, {896, NAN, INFINITY, 2, 0, 0, 0, -2}, 1, {.codes = QC_E4M3}),
             {{0x7E, 0x7F, 0x7E, 0x38, 0, 0, 0, 0xB8}, {2}, {0}});
}

ON_BOTH_DEVICES("values at and beside every boundary between codes fall on the right side") {
  for (const qc_dtype codes : {QC_I8, QC_E4M3, QC_E5M2}) {
    CAPTURE(codes);
    Request request{.codes = codes, .static_scale = host::normal_values(200, 5)};
    request.static_scale[0] = 1;
    Floats values;
    for (float& scale : request.static_scale) {
      scale = std::fabs(scale);
      for (int code = 0; code < 122; ++code) {
        const double midpoint =
            codes == QC_I8 ? code + 0.5 : (fp8_values(codes)[code] + fp8_values(codes)[code + 1]) / 2;
        const auto value = static_cast<float>(midpoint * scale);
        values.insert(values.end(),
                      {value, -value, std::nextafter(value, 0.0F), std::nextafter(value, INFINITY)});
      }
    }
    check_same(encode(device, values, 200, request), replay(values, 200, request));
  }
}

ON_BOTH_DEVICES("a scale can be zero, have a floor, or be a power of two") {
  check_same(encode(device, {0, -0.0F}, 1, {.codes = QC_E4M3, .pow2_scale = true}), {{0, 0}, {0}, {0}});
  check_same(encode(device, {3, -4}, 1, {.static_scale = {0}}), {{0, 0}, {0}, {0}});
  check_same(encode(device, {4, -8, 508, 8}, 2, {.amax_floor = 254}), {{2, -4, 127, 2}, {2, 4}, {0, 0}});
  check_same(encode(device, {448, 449, 0x1.8p-130F * 448}, 3, {.codes = QC_E4M3, .pow2_scale = true}),
             {{0x7E, 0x76, 0x7A}, {1, 2, 0x1p-129F}, {0, 0, 0}});
}

ON_BOTH_DEVICES("asymmetric codes span the range, and a constant row takes the symmetric rule") {
  const Floats rows{-10, 500, 0, 3, 1000, 1255, 1001, 1002.5F, -254, -254, -254, -254, 0, 0, 0, 0};
  check_same(encode(device, rows, 4, {.asymmetric = true}),
             {{-128, 127, -123, -121, -128, 127, -127, -126, -127, -127, -127, -127, 0, 0, 0, 0},
              {2, 1, 2, 0},
              {-123, -1128, 0, 0}});
  check_same(encode(device, {0.5F, 1.5F, -500, 500, 0, 0, 0, 0}, 1,
                    {.asymmetric = true, .static_scale = {1}, .static_zero = {3}}),
             {{3, 5, -128, 127, 3, 3, 3, 3}, {1}, {3}});
  // The width of the first overflows f32, and the zero of the second would overflow i32.
  check_same(
      encode(device, {-0xFFp120F, 0xFFp120F, 254, std::nextafter(254.0F, 0.0F)}, 2, {.asymmetric = true}),
      {{-128, 127, 127, 127}, {0x1p121F, 2}, {0, 0}});
}

ON_BOTH_DEVICES("every rule agrees with the replay, at every granularity and dtype") {
  const std::vector<Request> rules{{},
                                   {.asymmetric = true},
                                   {.pow2_scale = true},
                                   {.codes = QC_E4M3},
                                   {.codes = QC_E4M3, .pow2_scale = true},
                                   {.codes = QC_E5M2, .amax_floor = 3}};
  const std::array<int64_t, 3> shapes[] = {{9, 384, 128}, {5, 35, 7}, {3, 4160, 2080}, {2, 17024, 32}};
  uint64_t seed = 0;
  for (Request request : rules) {
    for (const char* granularity : {"token", "tensor", "group"}) {
      for (const auto& [rows, cols, group_size] : shapes) {
        request.granularity = granularity;
        request.group_size = group_size;
        request.dtype = float_dtypes[++seed % 3];
        request.static_scale = {};
        request.static_zero = {};
        INFO(name_of(request.dtype), " to ", name_of(request.codes), " by ", request.granularity, ", seed ",
             seed);
        const Floats values = host::round_to(host::normal_values(rows * cols, seed, 2), request.dtype);
        const Encoded expected = replay(values, rows, request);
        check_same(encode(device, values, rows, request), expected);
        if (request.pow2_scale) continue;
        request.static_scale = expected.scale;
        request.static_zero = expected.zero;
        check_same(encode(device, values, rows, request), expected);
      }
    }
  }
}

ON_BOTH_DEVICES("act_quant takes extreme magnitudes, and more rows than a grid has in y") {
  for (const float sigma : {1e-42F, 1e-25F, 1e30F}) {
    CAPTURE(sigma);
    const Floats values = host::normal_values(512, 1, sigma);
    check_same(encode(device, values, 2, {}), replay(values, 2, {}));
  }
  const Floats values = host::normal_values(140000 * 8, 2);
  for (const char* granularity : {"token", "tensor"})
    check_same(encode(device, values, 140000, {.granularity = granularity}),
               replay(values, 140000, {.granularity = granularity}));
}

ON_BOTH_DEVICES("a value or scale that int8 cannot take is a fault, and spoils no other row") {
  for (const float bad : {NAN, INFINITY}) {
    Floats values(24, 127);
    values[13] = bad;
    const Encoded out = encode(device, values, 3, {});
    check_fault(out.fault, device, "x[1, 5] is ");
    CHECK(Integers(out.codes.begin() + 16, out.codes.end()) == Integers(8, 127));
    CHECK(out.scale[2] == 1);
    check_fault(encode(device, values, 3, {.granularity = "tensor"}).fault, device, "x[1, 5] is ");
  }
  for (const float bad : {-1.0F, NAN, INFINITY})
    check_fault(encode(device, Floats(16, 1), 2, {.static_scale = {1, bad}}).fault, device,
                "static_scale[1] is ");
}

ON_BOTH_DEVICES("act_quant of no rows touches nothing") {
  const auto scale = upload(Floats{7}, QC_F32, device);
  registry().call("act_quant_int8", {{"x", Tensor(nullptr, QC_F16, {0, 8}, device)},
                                     {"codes", Tensor(nullptr, QC_I8, {0, 8}, device)},
                                     {"scale", scale.view()},
                                     {"granularity", "tensor"}});
  CHECK(scale.read()[0] == 7);
}

TEST_CASE("act_quant names the rule that a call breaks") {
  const host::OwnedTensor x(registry(), QC_F32, {2, 12}, cpu);
  const host::OwnedTensor scale(registry(), QC_F32, {2}, cpu);
  const auto refused = [&](qc_dtype dtype, std::vector<Arg> args) {
    const host::OwnedTensor codes(registry(), dtype, {2, 12}, cpu);
    args.insert(args.end(), {{"x", x.view()}, {"codes", codes.view()}});
    return refusal("act_quant", args);
  };
  CHECK_CONTAINS(refused(QC_I8, {}), "either scale or static_scale");
  CHECK_CONTAINS(refused(QC_I8, {{"granularity", "group"}, {"group_size", 5}}), "group_size must divide D");
  CHECK_CONTAINS(refused(QC_I8, {{"scale", scale.view()}, {"asymmetric", true}}), "zero goes with scale");
  CHECK_CONTAINS(refused(QC_E4M3, {{"scale", scale.view()}, {"asymmetric", true}}), "only int8");
  CHECK_CONTAINS(refused(QC_I8, {{"static_scale", scale.view()}, {"pow2_scale", true}}), "pow2_scale needs");
  CHECK_CONTAINS(refused(QC_I8, {{"scale", scale.view()}, {"granularity", "tensor"}}), "scale is f32 [2]");
}

}  // namespace
}  // namespace qc::test
