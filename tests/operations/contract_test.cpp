// The contract's own vectors. Each verdict is printed, and must be the one in .quixicore/conformance.jsonl.
#include "devices.hpp"

#include <nlohmann/json.hpp>
#include <quixicore/sdk/format/elements.hpp>

#include <iostream>

namespace qc::test {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view recorded =
#include "recorded_conformance.inc"
    ;

struct Tally {
  int cases = 0;
  int failed = 0;

  // Any NaN will do for one.
  void add(float actual, const Json& bits) {
    const float expected =
        bits.is_null() ? NAN : sdk::float_from_bits(std::stoul(bits.get<std::string>(), nullptr, 16));
    ++cases;
    failed +=
        (std::isnan(expected) ? std::isnan(actual) : sdk::float_bits(actual) == sdk::float_bits(expected))
            ? 0
            : 1;
  }

  void report(const std::string& format, const char* decoder) const {
    const std::string line = Json{{"schema", 1},
                                  {"backend", "cuda"},
                                  {"format", format},
                                  {"decoder", decoder},
                                  {"vectors", "test-vectors/quant/" + format + ".json"},
                                  {"cases", cases},
                                  {"failed", failed},
                                  {"verdict", failed == 0 ? "conformant" : "divergent"}}
                                 .dump();
    std::cout << "QC-CONFORMANCE " << line << '\n';
    CHECK(cases > 0);
    CHECK(failed == 0);
    CHECK_CONTAINS(recorded, line);
  }
};

TEST_CASE("the contract's scalar vectors" * doctest::test_suite("data")) {
  const auto folder = outside_data("vectors/contract");
  if (!folder) return;
  const auto check = [&](const std::string& format, const char* decoder, float (*decode)(uint32_t)) {
    const Json vectors = Json::parse(read_file(*folder / (format + ".json")));
    Tally tally;
    for (const Json& one : vectors.at("cases"))
      tally.add(decode(one.at("code").get<uint32_t>()), one.value("bits", Json()));
    tally.report(format, decoder);
  };
  check("e2m1", "qc::sdk::E2M1::value", sdk::E2M1::value);
  check("e8m0", "qc::sdk::e8m0_to_float", sdk::e8m0_to_float);
  check("e8m0_gguf", "qc::sdk::e8m0_gguf_to_float", sdk::e8m0_gguf_to_float);
}

WITH_DATA_ON_BOTH_DEVICES("the contract's mxfp4 blocks") {
  const auto path = outside_data("vectors/contract/mxfp4.json");
  if (!path) return;
  const Json vectors = Json::parse(read_file(*path));
  Tally tally;
  for (const Json& block : vectors.at("blocks")) {
    auto bytes = block.at("element_bytes").get<host::Bytes>();
    bytes.insert(bytes.begin(), block.at("scale_code").get<uint8_t>());
    const host::OwnedWeights weights = host::load_weights(registry(), "mxfp4", {1, 32}, bytes, device);
    const std::vector<float> values = host::dequantize(registry(), weights.view()).read();
    for (size_t i = 0; i < values.size(); ++i) tally.add(values[i], block.at("bits").at(i));
  }
  tally.report("mxfp4", "dequantize");
}

}  // namespace
}  // namespace qc::test
