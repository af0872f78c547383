// Decoders and encoders against the outside reference data in vectors/.
#include "devices.hpp"

#include <cmath>
#include <map>
#include <set>
#include <sstream>

namespace qc::test {
namespace {

namespace fs = std::filesystem;
using Record = std::map<std::string, std::string>;

// Without importance these have one right encoding. The others are judged by their error.
const std::set<std::string> exact_encoders{"fp4_e2m1",   "fp8_block", "fp8_e4m3", "fp8_raw", "nvfp4",
                                           "nvfp4_gguf", "q1_0",      "q2_0",     "q4_0",    "q4_1",
                                           "q5_0",       "q5_1",      "q8_0",     "tq1_0",   "tq2_0"};
constexpr host::WeightShape quality_shape{64, 2048};

host::Bytes read_bytes(const fs::path& path) {
  const std::string content = read_file(path);
  return {content.begin(), content.end()};
}

std::vector<float> read_floats(const fs::path& path) { return host::decode(read_bytes(path), QC_F32); }

std::vector<std::string> split(const std::string& text, char separator) {
  std::istringstream stream(text);
  std::vector<std::string> parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

Record read_meta(const fs::path& folder) {
  Record meta;
  for (const std::string& line : split(read_file(folder / "meta.yaml"), '\n')) {
    const size_t colon = line.find(": ");
    if (colon != std::string::npos) meta[line.substr(0, colon)] = line.substr(colon + 2);
  }
  return meta;
}

std::vector<Record> read_table(const fs::path& path) {
  const std::vector<std::string> lines = split(read_file(path), '\n');
  const std::vector<std::string> heading = split(lines.at(0), ',');
  std::vector<Record> records(lines.size() - 1);
  for (size_t row = 0; row < records.size(); ++row) {
    const std::vector<std::string> cells = split(lines[row + 1], ',');
    for (size_t i = 0; i < cells.size(); ++i) {
      if (!cells[i].empty()) records[row][heading.at(i)] = cells[i];
    }
  }
  return records;
}

host::WeightShape shape_in(const Record& meta, const std::string& prefix) {
  return {std::stoll(meta.at(prefix + "rows")), std::stoll(meta.at(prefix + "cols"))};
}

host::Bytes without_zero_signs(const host::Bytes& bytes, qc_dtype dtype) {
  std::vector<float> values = host::decode(bytes, dtype);
  std::replace(values.begin(), values.end(), -0.0F, 0.0F);
  return host::encode(values, dtype);
}

void check_decoding(const host::FormatInfo& format, const fs::path& folder, const std::string& set,
                    Device device) {
  const Record meta = read_meta(folder);
  const bool random = set == "random";
  const host::OwnedWeights canonical =
      host::load_weights(registry(), format.name, shape_in(meta, random ? "random_" : ""),
                         read_bytes(folder / (set + ".bin")), cpu);
  for (const host::Plane& plane : canonical.planes()) {
    plane.tensor.write(host::decode(read_bytes(folder / (set + "_scales.f16")), QC_F16));
  }
  const std::vector<float> values = read_floats(folder / (random ? "random.f32" : "decoded.f32"));
  for (const Layout layout : layouts) {
    const host::OwnedWeights weights = place(canonical, device, layout);
    for (const qc_dtype dtype : float_dtypes) {
      INFO(format.name, " ", set, " ", name_of(layout), " to ", name_of(dtype));
      host::Bytes actual = host::read_bytes(host::dequantize(registry(), weights.view(), dtype).buffer());
      host::Bytes expected = host::encode(values, dtype);
      if (meta.at("compare") == "bits_except_zero_sign") {
        actual = without_zero_signs(actual, dtype);
        expected = without_zero_signs(expected, dtype);
      }
      CHECK_SAME_BYTES(actual, expected, qc_dtype_bytes(dtype));
    }
  }
}

WITH_DATA_ON_BOTH_DEVICES("decoding is bit-exact, and narrower outputs are rounded once") {
  const auto vectors = outside_data("vectors");
  if (!vectors) return;
  int checked = 0;
  for (const host::FormatInfo& format : formats_with("dequantize", device)) {
    if (!fs::exists(*vectors / format.name)) continue;
    for (const char* set : {"packed", "random"}) check_decoding(format, *vectors / format.name, set, device);
    ++checked;
  }
  CHECK(checked > 0);
}

WITH_DATA_ON_BOTH_DEVICES("encoders with one right answer give the reference bytes") {
  const auto vectors = outside_data("vectors");
  if (!vectors) return;
  for (const std::string& format : exact_encoders) {
    CAPTURE(format);
    const host::WeightShape shape = shape_in(read_meta(*vectors / format), "");
    std::vector<float> input;
    for (const char* source : {"quality/gaussian.f32", "quality/heavy.f32"}) {
      const std::vector<float> values = read_floats(*vectors / source);
      input.insert(input.end(), values.begin(), values.begin() + shape.rows * shape.cols / 2);
    }
    const auto dense = host::make_tensor(registry(), input, QC_F32, {shape.rows, shape.cols}, device);
    const host::OwnedWeights packed = host::quantize(registry(), format, dense.view());
    CHECK_SAME_BYTES(host::read_bytes(packed.buffer()), read_bytes(*vectors / format / "packed.bin"));
    for (const host::Plane& plane : packed.planes()) {
      CHECK_SAME_BYTES(host::read_bytes(plane.tensor.buffer()),
                       read_bytes(*vectors / format / "packed_scales.f16"));
    }
  }
}

// Relative RMSE, weighted by the importance if there is one.
double encoding_error(const std::string& format, const std::vector<float>& input,
                      const std::vector<float>& importance, bool search, Device device) {
  const auto dense =
      host::make_tensor(registry(), input, QC_F32, {quality_shape.rows, quality_shape.cols}, device);
  const auto given = host::make_tensor(registry(), importance, QC_F32, {std::ssize(importance)}, device);
  const host::OwnedWeights packed(registry(), format, quality_shape, device);
  std::vector<Arg> args{{"dense", dense.view()}, {"w", packed.view()}, {"search", search}};
  if (!importance.empty()) args.emplace_back("importance", given.view());
  registry().call("quantize", args);
  const std::vector<float> decoded = host::dequantize(registry(), packed.view()).read();
  double error = 0;
  double power = 0;
  for (size_t i = 0; i < input.size(); ++i) {
    const double weight = importance.empty() ? 1 : importance[i % importance.size()];
    error += weight * std::pow(double{input[i]} - decoded[i], 2);
    power += weight * std::pow(input[i], 2);
  }
  return std::sqrt(error / power);
}

std::optional<double> best_of(const Record& record, std::initializer_list<const char*> columns) {
  std::optional<double> best;
  for (const char* column : columns) {
    if (record.contains(column)) best = std::min(best.value_or(INFINITY), std::stod(record.at(column)));
  }
  return best;
}

WITH_DATA_ON_BOTH_DEVICES("encoders come within 1% of the best known error") {
  const auto folder = outside_data("vectors/quality");
  if (!folder) return;
  const std::vector<float> importance = read_floats(*folder / "importance.f32");
  const std::vector<Record> table = read_table(*folder / "quality.csv");
  int checked = 0;
  for (const host::FormatInfo& format : formats_with("quantize", device)) {
    for (const Record& record : table) {
      if (record.at("format") != format.name) continue;
      INFO(format.name, " on ", record.at("input"));
      const std::vector<float> input = read_floats(*folder / (record.at("input") + ".f32"));
      const auto plain = best_of(record, {"ggml_rmse", "ggml_rmse_flat", "quixicore_rmse"});
      // Those with standard bytes, and the MX formats with the contract's rule, must be asked to search.
      const bool search = exact_encoders.contains(format.name) || format.name.starts_with("mx");
      CHECK(encoding_error(format.name, input, {}, search, device) <= 1.01 * plain.value_or(0));
      if (const auto weighted = best_of(record, {"ggml_wrmse_plain", "ggml_wrmse"})) {
        CHECK(encoding_error(format.name, input, importance, false, device) <= 1.01 * *weighted);
      }
      ++checked;
    }
  }
  CHECK(checked > 0);
}

}  // namespace
}  // namespace qc::test
