#include "checkpoint/gguf_reader.hpp"

#include "checkpoint/limits.hpp"

namespace qc::checkpoint {
namespace {

struct ValueLayout {
  std::string_view name;
  uint64_t least_bytes;
};
constexpr ValueLayout kValueLayouts[] = {{"u8", 1},  {"i8", 1},  {"u16", 2},  {"i16", 2},    {"u32", 4},
                                         {"i32", 4}, {"f32", 4}, {"bool", 1}, {"string", 8}, {"array", 12},
                                         {"u64", 8}, {"i64", 8}, {"f64", 8}};

}  // namespace

uint64_t least_bytes(uint32_t type) { return kValueLayouts[type].least_bytes; }

void GgufReader::refuse(uint64_t offset, const std::string& cause) const {
  source_.refuse(offset, name_.empty() ? cause : std::string(kind_) + " " + quote(name_) + ": " + cause);
}

void GgufReader::require(uint64_t count, uint64_t item_bytes, const char* what) const {
  uint64_t bytes = 0;
  const bool overflow = __builtin_mul_overflow(count, item_bytes, &bytes);
  if (!overflow && bytes <= end_ - position_) return;
  const std::string amount = item_bytes == 1 || count == 1 ? std::to_string(bytes) + " bytes"
                                                           : std::to_string(count) + " of at least " +
                                                                 std::to_string(item_bytes) + " bytes";
  const std::string subject = std::string(what) + " (" + amount + ")";
  const uint64_t left = source_.bytes.size() - position_;
  if (overflow || bytes > left) {
    refuse(position_, "no room for " + subject + " in the " + std::to_string(left) +
                          " bytes left; the file may be truncated");
  }
  refuse(position_, "with " + subject + ", the header is over the limit of " +
                        std::to_string(limits::kGgufHeaderBytes) + " bytes for a whole model");
}

Bytes GgufReader::take(uint64_t count, uint64_t item_bytes, const char* what) {
  require(count, item_bytes, what);
  const Bytes taken = source_.bytes.subspan(position_, count * item_bytes);
  position_ += taken.size();
  return taken;
}

std::string_view GgufReader::string(const char* what, uint64_t longest) {
  const uint64_t start = position_;
  const auto length = number<uint64_t>("a string's length");
  if (length > longest) refuse(start, over_limit(std::string("the length of ") + what, length, longest));
  return as_text(take(length, 1, what));
}

uint32_t GgufReader::value_type() {
  const auto type = number<uint32_t>("a value type");
  if (type > kF64) refuse(position_ - sizeof type, "unknown value type " + std::to_string(type));
  return type;
}

bool GgufReader::boolean() {
  const auto byte = number<uint8_t>("a value");
  if (byte > 1) refuse(position_ - 1, "a bool is 0 or 1, not " + std::to_string(byte));
  return byte == 1;
}

Value GgufReader::value(uint32_t type, uint64_t depth) {
  const char* what = "a value";
  switch (type) {
    case kU8:
      return uint64_t{number<uint8_t>(what)};
    case kI8:
      return int64_t{number<int8_t>(what)};
    case kU16:
      return uint64_t{number<uint16_t>(what)};
    case kI16:
      return int64_t{number<int16_t>(what)};
    case kU32:
      return uint64_t{number<uint32_t>(what)};
    case kI32:
      return int64_t{number<int32_t>(what)};
    case kU64:
      return number<uint64_t>(what);
    case kI64:
      return number<int64_t>(what);
    case kF32:
      return number<float>(what);
    case kF64:
      return number<double>(what);
    case kBool:
      return boolean();
    case kString:
      return string("a string");
    default:
      return array(depth + 1);
  }
}

Array GgufReader::array(uint64_t depth) {
  if (depth > limits::kNesting)
    refuse(position_, over_limit("the nesting of arrays", depth, limits::kNesting));
  const uint32_t type = value_type();
  const auto size = number<uint64_t>("an array's length");
  const uint64_t start = position_;
  const char* what = "an array's elements";
  if (type == kString || type == kArray) {
    require(size, kValueLayouts[type].least_bytes, what);
    for (uint64_t index = 0; index < size; ++index) value(type, depth);
  } else {
    const Bytes elements = take(size, kValueLayouts[type].least_bytes, what);
    if (type == kBool) {
      const auto bad = std::ranges::find_if(elements, [](std::byte byte) { return byte > std::byte{1}; });
      position_ -= static_cast<uint64_t>(elements.end() - bad);
      if (bad != elements.end()) boolean();
    }
  }
  return {type, big_endian_, size, source_.bytes.subspan(start, position_ - start)};
}

std::string_view Array::element_type_name() const { return kValueLayouts[element_type].name; }

void Array::for_each(const std::function<void(const Value&)>& visit, uint64_t most) const {
  const Source source{"a metadata array", elements};
  GgufReader reader(source, elements.size(), big_endian);
  for (uint64_t index = 0; index < std::min(size, most); ++index) visit(reader.value(element_type));
}

}  // namespace qc::checkpoint
