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
  for (const auto& plane : described.at("planes")) {
    info.planes.push_back({plane.at("name").get<std::string>(), plane.value("optional", false)});
  }
  return info;
}

}  // namespace qc::host
