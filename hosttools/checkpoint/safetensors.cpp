#include <algorithm>
#include <cstring>
#include <utility>

#include "checkpoint/checks.hpp"
#include "checkpoint/json_walk.hpp"
#include "checkpoint/limits.hpp"

namespace qc::checkpoint {
namespace {

using std::to_string;

constexpr uint64_t kLengthBytes = sizeof(uint64_t);

// Depth 1 holds the tensors and __metadata__, depth 2 their fields, and depth 3 the numbers of a field.
class HeaderBuilder {
 public:
  HeaderBuilder(const Source& source, const Allowance& allowance, Header& header)
      : source_(source),
        most_tensors_(std::min(limits::kTensors, allowance.tensors)),
        most_keys_(std::min(limits::kMetadataKeys, allowance.keys)),
        header_(header) {}

  [[nodiscard]] const std::vector<Extent>& extents() const { return extents_; }

  void visit(const JsonToken& token) {
    if (token.depth == 0) return;
    if (token.kind == JsonToken::kEnd) {
      if (token.depth == 1 && !in_metadata_) end_tensor();
    } else if (token.depth == 1) {
      begin_entry(token);
    } else if (in_metadata_) {
      add_metadata(token);
    } else if (token.depth == 2) {
      begin_field(token);
    } else if (field_ != kUnknown) {
      add_number(token);
    } else {
      pass_over(token);
    }
  }

 private:
  enum Field : uint8_t { kDtype, kShape, kOffsets, kUnknown };
  static constexpr std::string_view kFieldNames[] = {"dtype", "shape", "data_offsets"};

  Tensor& tensor() { return header_.tensors.back(); }

  [[noreturn]] void refuse(const JsonToken& token, const std::string& cause) {
    source_.refuse(token.offset, "tensor " + quote(tensor().name) + " " + cause);
  }

  void begin_entry(const JsonToken& token) {
    in_metadata_ = token.key == "__metadata__";
    if (in_metadata_ && std::exchange(has_metadata_, true))
      source_.refuse(token.offset, "__metadata__ is repeated");
    if (in_metadata_ && token.kind == JsonToken::kNull) return;
    if (token.kind != JsonToken::kObject)
      source_.refuse(token.offset, quote(token.key) + " is not an object");
    if (in_metadata_) return;
    if (header_.tensors.size() == most_tensors_) {
      source_.refuse(token.offset, over_limit("the tensor count", limits::kTensors + 1, limits::kTensors));
    }
    header_.tensors.push_back({std::string(token.key), nullptr, {}, {}, static_cast<uint32_t>(token.offset)});
    seen_fields_ = 0;
    shape_.clear();
    offsets_.clear();
  }

  void add_metadata(const JsonToken& token) {
    if (token.kind != JsonToken::kString) {
      source_.refuse(token.offset, "the value of " + quote(token.key) + " in __metadata__ is not a string");
    }
    if (header_.metadata.size() == most_keys_) {
      source_.refuse(token.offset,
                     over_limit("the key count", limits::kMetadataKeys + 1, limits::kMetadataKeys));
    }
    const std::string_view key = header_.unescaped.emplace_back(token.key);
    const std::string_view value = header_.unescaped.emplace_back(token.text);
    header_.metadata.push_back({key, value, token.offset});
  }

  void begin_field(const JsonToken& token) {
    field_ = static_cast<Field>(std::ranges::find(kFieldNames, token.key) - std::begin(kFieldNames));
    if (field_ == kUnknown) return pass_over(token);
    if ((seen_fields_ & 1U << field_) != 0) refuse(token, "repeats " + quote(token.key));
    seen_fields_ |= 1U << field_;
    if (field_ != kDtype) {
      if (token.kind != JsonToken::kArray) refuse(token, "needs a list for " + quote(token.key));
      return;
    }
    if (token.kind != JsonToken::kString) refuse(token, "needs a string for \"dtype\"");
    tensor().type = safetensors_type(token.text);
    if (tensor().type == nullptr) refuse(token, "has the unknown dtype " + quote(token.text));
  }

  // The reference reader accepts fields that it does not know.
  void pass_over(const JsonToken& token) {
    const uint64_t most =
        limits::kUnknownValuesPerHeader + limits::kUnknownValuesPerTensor * header_.tensors.size();
    if (++unknown_values_ > most)
      source_.refuse(token.offset, over_limit("the count of unknown values", unknown_values_, most));
  }

  void add_number(const JsonToken& token) {
    if (token.kind != JsonToken::kCount || token.count > INT64_MAX) {
      refuse(token, "needs integers from 0 to 2^63 - 1 in " + quote(kFieldNames[field_]));
    }
    std::vector<int64_t>& numbers = field_ == kShape ? shape_ : offsets_;
    const uint64_t most = field_ == kShape ? limits::kSafetensorsRank : 2;
    if (numbers.size() == most) {
      refuse(token, "is over the limit of " + to_string(most) + " numbers in " + quote(kFieldNames[field_]));
    }
    numbers.push_back(static_cast<int64_t>(token.count));
  }

  void end_tensor() {
    for (const Field field : {kDtype, kShape, kOffsets}) {
      if ((seen_fields_ & 1U << field) == 0)
        refuse_tensor(source_, tensor(), "has no " + quote(kFieldNames[field]));
    }
    if (offsets_.size() != 2 || offsets_[0] > offsets_[1]) {
      refuse_tensor(source_, tensor(),
                    "has data_offsets " + shape_text(offsets_) + ", not a begin and an end");
    }
    tensor().shape = shape_;
    const Extent extent{static_cast<uint64_t>(offsets_[0]), static_cast<uint64_t>(offsets_[1] - offsets_[0])};
    if (const uint64_t bytes = checked_bytes(source_, tensor()); bytes != extent.bytes) {
      refuse_tensor(source_, tensor(),
                    "is " + std::string(tensor().type->name) + " " + shape_text(shape_) + ", which takes " +
                        to_string(bytes) + " bytes, but its data_offsets span " + to_string(extent.bytes));
    }
    extents_.push_back(extent);
  }

  const Source& source_;
  uint64_t most_tensors_;
  uint64_t most_keys_;
  Header& header_;
  std::vector<Extent> extents_;
  uint64_t unknown_values_ = 0;
  bool has_metadata_ = false;
  bool in_metadata_ = false;
  Field field_ = kUnknown;
  unsigned seen_fields_ = 0;
  std::vector<int64_t> shape_;
  std::vector<int64_t> offsets_;
};

uint64_t read_header_length(const Source& source, const Allowance& allowance) {
  const uint64_t size = source.bytes.size();
  if (size < kLengthBytes)
    source.refuse(size, "the file ends within the header's length; it may be truncated");
  uint64_t length = 0;
  std::memcpy(&length, source.bytes.data(), kLengthBytes);
  if (length > size - kLengthBytes) {
    source.refuse(0, "the header's length is " + to_string(length) + ", but only " +
                         to_string(size - kLengthBytes) + " bytes follow; the file may be truncated");
  }
  if (length > limits::kSafetensorsHeaderBytes) {
    source.refuse(0, over_limit("the header's length", length, limits::kSafetensorsHeaderBytes));
  }
  if (kLengthBytes + length > allowance.header_bytes) {
    source.refuse(0, "with this header of " + to_string(length) +
                         " bytes, the shards' headers are over the limit of " +
                         to_string(limits::kShardHeaderBytes) + " bytes in all");
  }
  if (length == 0 || source.bytes[kLengthBytes] != std::byte{'{'}) {
    source.refuse(kLengthBytes, "a safetensors header must start with '{'");
  }
  return length;
}

}  // namespace

Header parse_safetensors(const Source& source, const Allowance& allowance) {
  Header header;
  header.bytes = kLengthBytes + read_header_length(source, allowance);
  HeaderBuilder builder(source, allowance, header);
  uint64_t released = 0;
  walk_json(source, kLengthBytes, header.bytes, [&](const JsonToken& token) {
    builder.visit(token);
    // The builder keeps a copy of what it needs, so the text need not stay in memory too.
    if (token.offset < released + limits::kMiB) return;
    source.release_pages();
    released = token.offset;
  });
  refuse_repeated_names(source, header);
  place_tensors(source, header.bytes, builder.extents(), Gaps::refused, header.tensors);
  return header;
}

}  // namespace qc::checkpoint
