#include "json.hpp"

#include <nlohmann/json.hpp>

namespace qc::test {
namespace {

using Json = nlohmann::ordered_json;

std::string show(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }
Json find(const std::string& json, const std::string& pointer) {
  return Json::parse(json).at(Json::json_pointer(pointer));
}

}  // namespace

std::string json_at(const std::string& json, const std::string& pointer) { return show(find(json, pointer)); }

std::vector<std::string> json_column(const std::string& json, const std::string& pointer, const char* field) {
  std::vector<std::string> column;
  for (const Json& row : find(json, pointer)) column.push_back(show(field == nullptr ? row : row.at(field)));
  return column;
}

}  // namespace qc::test
