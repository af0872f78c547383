// JSON as a stream of tokens, so that no tree of a stranger's making is ever built.
#pragma once

#include <functional>

#include "checkpoint/source.hpp"

namespace qc::checkpoint {

struct JsonToken {
  enum Kind : uint8_t { kObject, kArray, kEnd, kString, kCount, kNull, kOther };

  Kind kind = kOther;
  size_t depth = 0;       // 0 for the outermost value. An end has the depth of what it closes.
  std::string_view key;   // Of the member that this value is; empty in an array and at an end.
  std::string_view text;  // Of a string.
  uint64_t count = 0;     // Of an integer that is not negative.
  uint64_t offset = 0;    // In the file: of the key, where there is one.
};

// Visits the JSON text in bytes [begin, end) of the source. Tokens last only for the call.
void walk_json(const Source& source, uint64_t begin, uint64_t end,
               const std::function<void(const JsonToken&)>& visit);

}  // namespace qc::checkpoint
