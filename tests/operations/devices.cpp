#include "devices.hpp"

#include "harness/declaration.hpp"

#include <iterator>
#include <sstream>

namespace qc::test {

const Registry& registry() {
  static const Registry opened;
  return opened;
}

std::optional<Device> gpu() {
  const Device device = registry().default_device();
  if (device.type == QC_CUDA) return device;
  skip("there is no GPU");
  return std::nullopt;
}

std::set<std::string> words_of(const char* variable) {
  const char* const given = std::getenv(variable);
  std::istringstream words(given != nullptr ? given : "");
  return {std::istream_iterator<std::string>(words), {}};
}

std::vector<host::FormatInfo> formats_with(const char* operation, Device device) {
  const harness::Declaration declaration = harness::read_declaration(registry(), operation);
  std::vector<host::FormatInfo> formats;
  const std::set<std::string> chosen = words_of("QUIXICORE_TEST_FORMATS");
  for (const std::string& name : registry().list(QC_FORMAT)) {
    if (!chosen.empty() && !chosen.contains(name)) continue;
    if (harness::kernels_for(registry(), declaration, name, device).empty()) continue;
    formats.push_back(host::format_info(registry(), name));
  }
  REQUIRE_MESSAGE(!formats.empty(), "no format has ", std::string(operation));
  return formats;
}

host::WeightShape fit(const host::FormatInfo& format, host::WeightShape shape) {
  const auto round_up = [](int64_t value, int64_t step) { return (value + step - 1) / step * step; };
  return {round_up(shape.rows, format.block_rows), round_up(shape.cols, format.block_length), shape.experts};
}

host::OwnedWeights normal_weights(const host::FormatInfo& format, host::WeightShape shape, uint64_t seed,
                                  float sigma) {
  shape = fit(format, shape);
  const int64_t count = shape.experts * shape.rows * shape.cols;
  return host::quantize(registry(), format.name, host::normal_values(count, seed, sigma), shape);
}

host::OwnedWeights place(const host::OwnedWeights& canonical, Device device, Layout layout) {
  const host::OwnedWeights moved = canonical.to(registry(), device);
  return layout == Layout::prepared ? host::prepare(registry(), moved) : moved;
}

std::string name_of(Layout layout) { return layout == Layout::prepared ? "prepared" : "canonical"; }
std::string name_of(qc_dtype dtype) { return qc_dtype_name(dtype); }

std::string difference(std::span<const uint8_t> actual, std::span<const uint8_t> expected, size_t width) {
  std::ostringstream text;
  if (actual.size() != expected.size()) {
    text << actual.size() << " bytes, not " << expected.size();
  } else if (const auto at = std::mismatch(actual.begin(), actual.end(), expected.begin()).first;
             at != actual.end()) {
    const size_t index = static_cast<size_t>(at - actual.begin()) / width;
    const auto element = [&](std::span<const uint8_t> bytes) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[index * width], width);
      return bits;
    };
    text << "element " << index << std::hex << " is 0x" << element(actual) << ", not 0x" << element(expected);
  }
  return text.str();
}

Fault run_for_fault(const char* operation, Device device, Args args) {
  const Plan plan = registry().plan(operation, device, args);
  const Buffer workspace = registry().allocate(device, plan.workspace_bytes());
  const Buffer status = registry().allocate(device, sizeof(uint32_t));
  Fault fault;
  status.write(&fault.status_word, sizeof(uint32_t));
  const host::Stream stream(registry(), device);
  Launch launch = stream.launch(workspace);
  launch.status = static_cast<uint32_t*>(status.data());
  if (qc_run(plan.get(), args.data(), args.size(), &launch) != QC_OK) fault.error = qc_last_error();
  stream.synchronize();
  status.read(&fault.status_word, sizeof(uint32_t));
  return fault;
}

}  // namespace qc::test
