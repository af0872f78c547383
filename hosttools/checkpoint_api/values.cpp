#include "checkpoint_api/values.hpp"

namespace qc::checkpoint_api {

qc_value Values::list_of(std::vector<qc_value> items) {
  const std::vector<qc_value>& kept = lists_.emplace_back(std::move(items));
  return {QC_VALUE_LIST, kept.size(), {.items = kept.data()}};
}

qc_value Values::converted(const checkpoint::Value& value) {
  return std::visit(
      [this]<class Held>(const Held& held) -> qc_value {
        if constexpr (std::is_same_v<Held, checkpoint::Array>) {
          std::vector<qc_value> items;
          items.reserve(held.size);
          held.for_each([&](const checkpoint::Value& item) { items.push_back(converted(item)); });
          return list_of(std::move(items));
        } else if constexpr (std::is_same_v<Held, std::string_view>) {
          return {QC_VALUE_TEXT, held.size(), {.text = held.data()}};
        } else if constexpr (std::is_floating_point_v<Held>) {
          return {QC_VALUE_FLOAT, 0, {.real = held}};
        } else if constexpr (std::is_same_v<Held, uint64_t>) {
          return {held > INT64_MAX ? QC_VALUE_UINT : QC_VALUE_INT, 0, {.large = held}};
        } else {
          return {std::is_same_v<Held, bool> ? QC_VALUE_BOOL : QC_VALUE_INT, 0, {.integer = held}};
        }
      },
      value);
}

const qc_value& Values::of(const checkpoint::Value& value) {
  const auto found = known_.find(&value);
  return found != known_.end() ? found->second : known_.emplace(&value, converted(value)).first->second;
}

const qc_value* Values::find(const checkpoint::Checkpoint& file, const char* key) {
  if (key != nullptr) {
    const checkpoint::Value* value = file.find_value(key);
    return value == nullptr ? nullptr : &of(*value);
  }
  if (!all_) {
    std::vector<qc_value> pairs;
    for (const checkpoint::Metadata& entry : file.metadata())
      pairs.push_back(list_of({converted(entry.key), of(entry.value)}));
    all_ = list_of(std::move(pairs));
  }
  return &*all_;
}

}  // namespace qc::checkpoint_api
