// What every encoder must do with ordinary, degenerate and invalid input.
#include "common/reference.hpp"
#include "devices.hpp"

#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <cmath>

namespace qc::test {
namespace {

host::OwnedWeights encode_on(Device device, const host::FormatInfo& format, const std::vector<float>& values,
                             host::WeightShape shape, bool search) {
  const auto dense = host::make_tensor(registry(), values, QC_F32, {shape.rows, shape.cols}, device);
  host::OwnedWeights packed(registry(), format.name, shape, device);
  registry().call("quantize", {{"dense", dense.view()}, {"w", packed.view()}, {"search", search}});
  return packed;
}

// Also checks that the device gives the CPU's bytes.
std::vector<float> round_trip(Device device, const host::FormatInfo& format, const std::vector<float>& values,
                              host::WeightShape shape, bool search) {
  const host::OwnedWeights packed = encode_on(device, format, values, shape, search);
  CHECK_SAME_BYTES(host::read_bytes(packed.buffer()),
                   host::read_bytes(encode_on(cpu, format, values, shape, search).buffer()));
  return host::dequantize(registry(), packed.view()).read();
}

// NaN if any value is.
float largest_distance(const std::vector<float>& values, float from) {
  float largest = 0;
  for (const float value : values) {
    if (std::isnan(value)) return value;
    largest = std::max(largest, std::fabs(value - from));
  }
  return largest;
}

TEST_CASE("encoding does not depend on the number of threads") {
  for (const host::FormatInfo& format : formats_with("quantize", cpu)) {
    CAPTURE(format.name);
    const auto encode_with = [&](int threads) {
      const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
      return tbb::task_arena(threads).execute([&] {
        return host::read_bytes(normal_weights(format, {101, 1024}, 3).buffer());
      });
    };
    CHECK_SAME_BYTES(encode_with(5), encode_with(1));
  }
}

ON_BOTH_DEVICES("the error of seeded weights falls with the bits that a format spends") {
  for (const host::FormatInfo& format : formats_with("quantize", device)) {
    const host::WeightShape shape = fit(format, {4, 2048});
    const double bits = 8.0 * static_cast<double>(format.block_bytes) /
                        static_cast<double>(format.block_rows * format.block_length);
    for (const float sigma : {0.02F, 1.0F, 50.0F}) {
      INFO(format.name, " at sigma ", sigma);
      const std::vector<float> values = host::normal_values(shape.rows * shape.cols, 5, sigma);
      const std::vector<double> exact(values.begin(), values.end());
      // No code of that size can beat 2^-bits on normal data; a sound one is within a small factor of it.
      // Small floats spend bits on range, so more than five do not count.
      const auto error = [&](bool search) {
        return host::row_error(round_trip(device, format, values, shape, search), exact, shape.cols).relative;
      };
      const double searched = error(true);
      CHECK(searched > std::exp2(-bits));
      CHECK(searched < 3 * std::exp2(-std::min(bits, 5.0)));
      // ggml's standard ternary bytes are meant for weights that are ternary already.
      const bool rounds_to_largest = format.name.starts_with("tq") || format.name == "q2_0";
      CHECK(error(false) < (rounds_to_largest ? 0.9 : 3 * std::exp2(-std::min(bits, 5.0))));
    }
  }
}

ON_BOTH_DEVICES("zero, constant and tiny blocks encode finitely") {
  for (const host::FormatInfo& format : formats_with("quantize", device)) {
    CAPTURE(format.name);
    const host::WeightShape shape = fit(format, {2, 512});
    const int64_t count = shape.rows * shape.cols;
    for (const bool search : {false, true}) {
      CAPTURE(search);
      for (const float constant : {0.0F, -0.0F, 0.37F, -0.37F, 100.0F}) {
        CAPTURE(constant);
        const auto decoded = round_trip(device, format, std::vector<float>(count, constant), shape, search);
        CHECK(largest_distance(decoded, constant) <= 0.1F * std::fabs(constant));
      }
      for (const float sigma : {1e-7F, 1e-12F, 1e-22F, 1e-38F, 1e-43F}) {
        CAPTURE(sigma);
        const auto decoded = round_trip(device, format, host::normal_values(count, 1, sigma), shape, search);
        CHECK(largest_distance(decoded, 0) <= 16 * sigma);
      }
    }
  }
}

TEST_CASE("weights that are ternary already are kept exactly") {
  std::vector<float> values(1024);
  host::Random random(1);
  for (float& value : values) value = static_cast<float>(random.below(3) - 1) * 0.375F;
  for (const char* name : {"bitnet", "q2_0", "tq1_0", "tq2_0"}) {
    for (const bool search : {false, true})
      CHECK_MESSAGE(round_trip(cpu, host::format_info(registry(), name), values, {2, 512}, search) == values,
                    name);
  }
}

ON_BOTH_DEVICES("an MX scale is the least power of two that clips nothing") {
  const host::FormatInfo format = host::format_info(registry(), "mxfp4");
  for (const auto& [largest, code] :
       {std::pair{6.0F, 127}, {6.01F, 128}, {3.01F, 127}, {3.0F, 126}, {0.0F, 0}, {3e38F, 252}}) {
    std::vector<float> values(32);
    values[7] = -largest;
    CHECK(host::read_bytes(encode_on(device, format, values, {1, 32}, false).buffer()).at(0) == code);
  }
}

ON_BOTH_DEVICES("with a tensor scale, a format is as good on small weights as on large ones") {
  const host::WeightShape shape{8, 1024, 2};
  std::vector<float> values = host::normal_values(shape.rows * shape.cols, 1, 0.002F);
  for (const float value : host::normal_values(shape.rows * shape.cols, 2, 5000)) values.push_back(value);
  const auto dense = host::make_tensor(registry(), values, QC_F32, {2, shape.rows, shape.cols}, device);
  const auto check = [&](const char* format) {
    host::OwnedWeights packed(registry(), format, shape, device);
    packed.set_planes({{"tensor_scale", host::OwnedTensor(registry(), registry().plane_shape(
                                                                          packed.view(), "tensor_scale"))}});
    registry().call("quantize", {{"dense", dense.view()}, {"w", packed.view()}});
    const std::vector<double> exact(values.begin(), values.end());
    CHECK(host::row_error(host::dequantize(registry(), packed.view()).read(), exact, shape.rows * shape.cols)
              .relative < 0.1);
  };
  for (const char* format : {"nvfp4", "nvfp4_gguf", "fp8_gguf"}) {
    SUBCASE(format) { check(format); }
  }
}

ON_BOTH_DEVICES("a value too large for a format's scale is refused or saturates") {
  for (const host::FormatInfo& format : formats_with("quantize", device)) {
    const host::WeightShape shape = fit(format, {2, 512});
    for (const float sigma : {1e10F, 1e30F}) {
      INFO(format.name, " at sigma ", sigma);
      const auto dense = host::make_tensor(registry(), host::normal_values(shape.rows * shape.cols, 1, sigma),
                                           QC_F32, {shape.rows, shape.cols}, device);
      const host::OwnedWeights packed(registry(), format.name, shape, device);
      const Fault fault = run_for_fault("quantize", device, {{"dense", dense.view()}, {"w", packed.view()}});
      const bool refused = !fault.error.empty() || fault.status_word == QC_FAULT_VALUE;
      const float largest =
          refused ? 0 : largest_distance(host::dequantize(registry(), packed.view()).read(), 0);
      CHECK(std::isfinite(largest));
    }
  }
}

ON_BOTH_DEVICES("NaN and infinity are refused, and their block decodes to no number") {
  constexpr int64_t row = 37;
  constexpr int64_t column = 411;
  for (const host::FormatInfo& format : formats_with("quantize", device)) {
    const host::WeightShape shape = fit(format, {40, 512});
    const host::OwnedWeights packed(registry(), format.name, shape, device);
    for (const auto& [dtype, invalid] :
         {std::pair{QC_F32, NAN}, {QC_F32, -INFINITY}, {QC_F16, INFINITY}, {QC_BF16, NAN}}) {
      std::vector<float> values = host::normal_values(shape.rows * shape.cols, 1);
      values[row * shape.cols + column] = invalid;
      const auto dense = host::make_tensor(registry(), values, dtype, {shape.rows, shape.cols}, device);
      INFO(format.name, " with ", values[row * shape.cols + column], " in ", name_of(dense.view().dtype));
      const Fault fault = run_for_fault("quantize", device, {{"dense", dense.view()}, {"w", packed.view()}});
      if (device.type == QC_CUDA) {
        CHECK(fault.status_word == QC_FAULT_VALUE);
      } else {
        CHECK_CONTAINS(fault.error, "row " + std::to_string(row));
        CHECK_CONTAINS(fault.error, "column " + std::to_string(column));
      }
      const std::vector<float> decoded = host::dequantize(registry(), packed.view()).read();
      // ggml's NVFP4 has no NaN.
      if (format.name != "nvfp4_gguf") CHECK_FALSE(std::isfinite(decoded[row * shape.cols + column]));
      const auto is_finite = [](float weight) { return std::isfinite(weight); };
      CHECK(std::all_of(decoded.begin(),
                        decoded.begin() + row / format.block_rows * format.block_rows * shape.cols,
                        is_finite));
    }
  }
}

}  // namespace
}  // namespace qc::test
