#include "common/formats.hpp"

#include <nlohmann/json.hpp>

namespace qc::host {

FormatInfo format_info(const Registry& registry, const std::string& format) {
  const auto described = nlohmann::json::parse(registry.describe(QC_FORMAT, format.c_str()));
  FormatInfo info;
  info.name = described.at("name").get<std::string>();
  info.block_rows = described.at("block_rows").get<int64_t>();
  info.block_length = described.at("block_length").get<int64_t>();
  info.block_bytes = described.at("block_bytes").get<int64_t>();
  if (const auto& id = described.at("gguf_type"); !id.is_null()) info.gguf_type = id.get<int64_t>();
  for (const auto& plane : described.at("planes")) {
    info.planes.push_back({plane.at("name").get<std::string>(), plane.value("optional", false)});
  }
  for (const auto& kernel : described.at("kernels")) {
    if (kernel.at("device") == "cpu") info.cpu_operations.insert(kernel.at("operation").get<std::string>());
  }
  if (const auto& example = described.at("example"); !example.is_null()) {
    const auto digits = example.at("block").get<std::string>();
    for (size_t i = 0; i < digits.size(); i += 2)
      info.example_block.push_back(std::stoi(digits.substr(i, 2), nullptr, 16));
    info.example_weights = example.at("weights").get<std::vector<double>>();
  }
  return info;
}

}  // namespace qc::host
