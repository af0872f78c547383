#include "checkpoint/json_walk.hpp"

#include <nlohmann/json.hpp>

#include "checkpoint/limits.hpp"

namespace qc::checkpoint {
namespace {

// Receives the parser's events, and feeds it its bytes, since only that tells where it is.
class Walker {
 public:
  Walker(const Source& source, uint64_t begin, const std::function<void(const JsonToken&)>& visit)
      : source_(source), text_(as_text(source.bytes)), visit_(visit), position_(begin), token_start_(begin) {}

  [[nodiscard]] uint64_t position() const { return position_; }
  [[nodiscard]] char peek() const { return text_[position_]; }

  // The parser keeps all that it has read since the last string or number, and on an error copies that
  // several times with each control character grown to eight bytes. So that much is rationed.
  void advance() {
    const auto byte = static_cast<uint8_t>(peek());
    if (byte == 0) source_.refuse(position_, "invalid JSON: a zero byte");  // The parser would stop here.
    held_ += byte < 0x20 ? 8 : 1;
    if (held_ > limits::kJsonTokenBytes) refuse_long_token();
    ++position_;
  }

  bool null() { return emit(JsonToken::kNull); }
  bool boolean(bool /*value*/) { return emit(JsonToken::kOther); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return emit(JsonToken::kOther); }
  bool number_integer(int64_t /*value*/) { return scalar(JsonToken::kOther); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return scalar(JsonToken::kOther); }
  bool number_unsigned(uint64_t value) { return scalar(JsonToken::kCount, {}, value); }
  bool string(std::string& value) { return scalar(JsonToken::kString, value); }
  bool start_object(size_t /*size*/) { return open(JsonToken::kObject); }
  bool start_array(size_t /*size*/) { return open(JsonToken::kArray); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    key_ = name;
    held_ = 0;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    // Of "... at line 1, column 9: syntax error while parsing value - CAUSE; last read: ...", keep the cause.
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (const size_t dash = cause.find(" - "); dash != std::string_view::npos) cause.remove_prefix(dash + 3);
    source_.refuse(position_ == 0 ? 0 : position_ - 1, "invalid JSON: " + printable(cause));
  }

 private:
  [[noreturn]] void refuse_long_token() const {
    source_.refuse(token_start_, "a JSON string, number or run of space is over the limit of " +
                                     std::to_string(limits::kJsonTokenBytes) + " bytes");
  }

  bool emit(JsonToken::Kind kind, std::string_view text = {}, uint64_t count = 0) {
    const auto separator = [](char c) { return c == ',' || static_cast<uint8_t>(c) <= ' '; };
    while (token_start_ + 1 < position_ && separator(text_[token_start_])) ++token_start_;
    visit_({kind, depth_, key_, text, count, token_start_});
    key_.clear();
    token_start_ = position_;
    return true;
  }

  bool scalar(JsonToken::Kind kind, std::string_view text = {}, uint64_t count = 0) {
    held_ = 0;
    return emit(kind, text, count);
  }

  bool open(JsonToken::Kind kind) {
    if (depth_ == limits::kNesting) {
      source_.refuse(position_ - 1, over_limit("the nesting of the JSON", depth_ + 1, limits::kNesting));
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
  std::string_view text_;
  const std::function<void(const JsonToken&)>& visit_;
  uint64_t position_;
  uint64_t token_start_;
  uint64_t held_ = 0;
  size_t depth_ = 0;
  std::string key_;
};

struct Feed {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  Walker* walker;
  uint64_t end;

  char operator*() const { return walker->peek(); }
  Feed& operator++() {
    walker->advance();
    return *this;
  }
  // Only ever compared with the end.
  bool operator==(const Feed& last) const { return walker->position() == last.end; }
};

}  // namespace

void walk_json(const Source& source, uint64_t begin, uint64_t end,
               const std::function<void(const JsonToken&)>& visit) {
  while (end > begin && source.bytes[end - 1] == std::byte{' '}) --end;  // Padding may be of any length.
  Walker walker(source, begin, visit);
  nlohmann::json::sax_parse(Feed{&walker, end}, Feed{&walker, end}, &walker);
}

}  // namespace qc::checkpoint
