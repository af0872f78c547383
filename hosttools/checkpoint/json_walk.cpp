// On RapidJSON, because nlohmann's parser alone would take most of the second that a refusal may.
#include "checkpoint/json_walk.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <charconv>

#include "checkpoint/limits.hpp"

namespace qc::checkpoint {
namespace {

// Receives the parser's events, under the names that it calls.
class Walker : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Walker> {
  using Size = rapidjson::SizeType;

 public:
  Walker(const Source& source, uint64_t begin, const rapidjson::MemoryStream& stream,
         const std::function<void(const JsonToken&)>& visit)
      : source_(source), stream_(stream), visit_(visit), begin_(begin), token_start_(begin) {}

  bool Default() { return emit(JsonToken::kOther); }
  bool Null() { return emit(JsonToken::kNull); }
  bool String(const char* text, Size size, bool /*copy*/) {
    return emit(JsonToken::kString, limited(text, size));
  }
  bool StartObject() { return open(JsonToken::kObject); }
  bool StartArray() { return open(JsonToken::kArray); }
  bool EndObject(Size /*members*/) { return close(); }
  bool EndArray(Size /*elements*/) { return close(); }

  bool RawNumber(const char* text, Size size, bool /*copy*/) {
    uint64_t count = 0;
    const auto [end, error] = std::from_chars(text, text + size, count);
    return error == std::errc{} && end == text + size ? emit(JsonToken::kCount, {}, count) : Default();
  }

  bool Key(const char* text, Size size, bool /*copy*/) {
    key_ = limited(text, size);
    return true;
  }

 private:
  [[nodiscard]] uint64_t position() const { return begin_ + stream_.Tell(); }

  [[nodiscard]] std::string_view limited(const char* text, Size size) const {
    if (size > limits::kJsonStringBytes)
      source_.refuse(token_start_, over_limit("the length of a JSON string", size, limits::kJsonStringBytes));
    return {text, size};
  }

  bool emit(JsonToken::Kind kind, std::string_view text = {}, uint64_t count = 0) {
    const auto separator = [](std::byte c) { return c == std::byte{','} || c <= std::byte{' '}; };
    while (token_start_ + 1 < position() && separator(source_.bytes[token_start_])) ++token_start_;
    visit_({kind, depth_, key_, text, count, token_start_});
    key_.clear();
    token_start_ = position();
    return true;
  }

  bool open(JsonToken::Kind kind) {
    if (depth_ == limits::kNesting) {
      source_.refuse(position() - 1, over_limit("the nesting of the JSON", depth_ + 1, limits::kNesting));
    }
    emit(kind);
    ++depth_;
    return true;
  }

  bool close() {
    --depth_;
    return emit(JsonToken::kEnd);
  }

  const Source& source_;
  const rapidjson::MemoryStream& stream_;
  const std::function<void(const JsonToken&)>& visit_;
  uint64_t begin_;
  uint64_t token_start_;
  size_t depth_ = 0;
  std::string key_;
};

}  // namespace

void walk_json(const Source& source, uint64_t begin, uint64_t end,
               const std::function<void(const JsonToken&)>& visit) {
  const std::string_view text = as_text(source.bytes).substr(begin, end - begin);
  // The parser would take it for the end.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos)
    source.refuse(begin + zero, "invalid JSON: a zero byte");
  rapidjson::MemoryStream stream(text.data(), text.size());
  Walker walker(source, begin, stream, visit);
  constexpr unsigned flags = rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNumbersAsStringsFlag;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(stream, walker);
  if (!result.IsError()) return;
  const std::string cause = rapidjson::GetParseError_En(result.Code());
  source.refuse(begin + result.Offset(), "invalid JSON: " + cause.substr(0, cause.find_last_not_of('.') + 1));
}

}  // namespace qc::checkpoint
