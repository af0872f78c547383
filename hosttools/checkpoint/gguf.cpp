#include "checkpoint/checks.hpp"
#include "checkpoint/gguf_reader.hpp"
#include "checkpoint/limits.hpp"

namespace qc::checkpoint {
namespace {

using std::to_string;

constexpr uint64_t kDefaultAlignment = 32;
constexpr uint64_t kLeastKeyBytes = 14;
constexpr uint64_t kLeastRecordBytes = 24;

// No flag gives the byte order, but versions are small: a swapped one starts with two zero bytes.
bool is_big_endian(Bytes file) {
  return file.size() >= 8 && file[4] == std::byte{0} && file[5] == std::byte{0};
}

uint32_t read_version(GgufReader& reader, const Source& source) {
  reader.number<uint32_t>("the magic number");
  if (!as_text(source.bytes).starts_with("GGUF")) reader.refuse(0, "the file does not start with \"GGUF\"");
  const auto version = reader.number<uint32_t>("the version");
  if (version != 2 && version != 3) {
    reader.refuse(4, "GGUF version " + to_string(version) + " is not supported; versions 2 and 3 are");
  }
  return version;
}

uint64_t read_count(GgufReader& reader, const char* what, uint64_t limit) {
  const uint64_t offset = reader.position();
  const auto count = reader.number<uint64_t>(what);
  if (count > limit) reader.refuse(offset, over_limit(what, count, limit));
  return count;
}

Metadata read_key(GgufReader& reader) {
  Metadata entry;
  entry.offset = reader.position();
  entry.key = reader.string("a key", limits::kGgufKeyBytes);
  if (entry.key.empty()) reader.refuse(entry.offset, "a key is empty");
  reader.describe("key", entry.key);
  entry.type = reader.value_type();
  entry.value = reader.value(entry.type);
  reader.describe({}, {});
  return entry;
}

// ggml wants a power of two and the format's document a multiple of 8; files may follow either.
uint64_t find_alignment(const Source& source, const Header& header) {
  const Metadata* entry = header.find("general.alignment");
  if (entry == nullptr) return kDefaultAlignment;
  const auto alignment = as_count(entry->value);
  if (!alignment) source.refuse(entry->offset, "general.alignment is not an unsigned integer");
  if (*alignment == 0 || *alignment > UINT32_MAX ||
      (*alignment % 8 != 0 && !std::has_single_bit(*alignment))) {
    source.refuse(entry->offset, "general.alignment is " + to_string(*alignment) +
                                     "; it must be a power of two or a multiple of 8, from 1 to 2^32 - 1");
  }
  return *alignment;
}

std::vector<int64_t> read_shape(GgufReader& reader) {
  const auto rank = reader.number<uint32_t>("the rank");
  if (rank > limits::kGgufRank) {
    reader.refuse(reader.position() - sizeof rank, over_limit("the rank", rank, limits::kGgufRank));
  }
  std::vector<int64_t> shape(rank);
  for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {  // Stored fastest first.
    *extent = static_cast<int64_t>(read_count(reader, "a dimension", INT64_MAX));
  }
  return shape;
}

Extent read_record(GgufReader& reader, const Source& source, uint64_t alignment, Tensor& tensor) {
  tensor.record_offset = static_cast<uint32_t>(reader.position());
  tensor.name = reader.string("a tensor's name", limits::kGgufNameBytes);
  reader.describe("tensor", tensor.name);
  tensor.shape = read_shape(reader);
  const auto type = reader.number<uint32_t>("the tensor type");
  tensor.type = gguf_type(type);
  if (tensor.type == nullptr) {
    reader.refuse(reader.position() - sizeof type,
                  "tensor type " + to_string(type) + " is unknown or retired");
  }
  const auto begin = reader.number<uint64_t>("the data offset");
  reader.describe({}, {});

  const int64_t row = tensor.shape.empty() ? 1 : tensor.shape.back();
  if (row % tensor.type->block_length != 0) {
    refuse_tensor(source, tensor,
                  "has rows of " + to_string(row) + ", not a multiple of " + std::string(tensor.type->name) +
                      "'s block length " + to_string(tensor.type->block_length));
  }
  if (begin % alignment != 0) {
    refuse_tensor(source, tensor,
                  "starts at data offset " + to_string(begin) + ", not a multiple of the alignment " +
                      to_string(alignment));
  }
  return {begin, checked_bytes(source, tensor)};
}

}  // namespace

Header parse_gguf(const Source& source, const Allowance& allowance) {
  Header header;
  header.big_endian = is_big_endian(source.bytes);
  GgufReader reader(source, std::min(limits::kGgufHeaderBytes, allowance.header_bytes), header.big_endian);
  header.version = read_version(reader, source);
  const uint64_t tensors =
      read_count(reader, "the tensor count", std::min(limits::kGgufTensors, allowance.tensors));
  const uint64_t keys = read_count(reader, "the key count", std::min(limits::kGgufKeys, allowance.keys));

  reader.require(keys, kLeastKeyBytes, "the keys");
  header.metadata.reserve(keys);
  for (uint64_t index = 0; index < keys; ++index) header.metadata.push_back(read_key(reader));
  const uint64_t alignment = find_alignment(source, header);

  reader.require(tensors, kLeastRecordBytes, "the tensor records");
  std::vector<Extent> extents;
  for (uint64_t index = 0; index < tensors; ++index) {
    Tensor& tensor = header.tensors.emplace_back();
    tensor.big_endian = header.big_endian;
    extents.push_back(read_record(reader, source, alignment, tensor));
  }
  header.bytes = reader.position();

  refuse_repeated_names(source, header);
  const uint64_t data_start = (header.bytes + alignment - 1) / alignment * alignment;
  place_tensors(source, data_start, extents, Gaps::allowed, header.tensors);
  return header;
}

}  // namespace qc::checkpoint
