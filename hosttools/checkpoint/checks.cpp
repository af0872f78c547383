#include "checkpoint/checks.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace qc::checkpoint {
namespace {

using std::to_string;

// The first name that an earlier one equals. Sorting, unlike hashing, has no input that makes it slow.
std::optional<size_t> find_repeat(size_t count, const std::function<std::string_view(size_t)>& name_at) {
  std::vector<std::pair<std::string_view, size_t>> names;
  names.reserve(count);
  for (size_t index = 0; index < count; ++index) names.emplace_back(name_at(index), index);
  std::sort(names.begin(), names.end());
  for (size_t index = 1; index < count; ++index) {
    if (names[index].first == names[index - 1].first) return names[index].second;
  }
  return {};
}

}  // namespace

void refuse_tensor(const Source& source, const Tensor& tensor, const std::string& cause) {
  source.refuse(tensor.record_offset, "tensor " + quote(tensor.name) + " " + cause);
}

uint64_t checked_bytes(const Source& source, const Tensor& tensor) {
  if (const auto bytes = stored_bytes(*tensor.type, tensor.shape)) return *bytes;
  refuse_tensor(source, tensor,
                "has shape " + shape_text(tensor.shape) + ", which in " + std::string(tensor.type->name) +
                    " is not a whole number of bytes below 2^63");
}

void place_tensors(const Source& source, uint64_t data_start, std::span<const Extent> extents, Gaps gaps,
                   std::deque<Tensor>& tensors) {
  const Bytes data = source.bytes.subspan(std::min<uint64_t>(data_start, source.bytes.size()));
  std::vector<uint32_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
    return std::tie(extents[a].begin, extents[a].bytes, a) < std::tie(extents[b].begin, extents[b].bytes, b);
  });

  uint64_t end = 0;
  const Tensor* previous = nullptr;
  for (const uint32_t index : order) {
    const auto [begin, bytes] = extents[index];
    Tensor& tensor = tensors[index];
    if (begin > data.size() || bytes > data.size() - begin) {
      refuse_tensor(source, tensor,
                    "needs " + to_string(bytes) + " bytes at data offset " + to_string(begin) +
                        ", but the file holds " + to_string(data.size()) +
                        " bytes of data; it may be truncated");
    }
    if (begin < end) {
      refuse_tensor(source, tensor,
                    "starts at data offset " + to_string(begin) + " and overlaps " + quote(previous->name) +
                        ", which ends at " + to_string(end));
    }
    if (begin > end && gaps == Gaps::refused) {
      refuse_tensor(source, tensor,
                    "starts at data offset " + to_string(begin) + ", leaving a gap from " + to_string(end));
    }
    tensor.data = data.subspan(begin, bytes);
    end = begin + bytes;
    previous = &tensor;
  }
  if (end < data.size() && gaps == Gaps::refused) {
    source.refuse(data_start + end, to_string(data.size() - end) + " trailing bytes belong to no tensor");
  }
}

void refuse_repeated_names(const Source& source, const Header& header) {
  const auto key_at = [&](size_t index) { return header.metadata[index].key; };
  if (const auto index = find_repeat(header.metadata.size(), key_at)) {
    source.refuse(header.metadata[*index].offset, "key " + quote(key_at(*index)) + " is repeated");
  }
  const auto name_at = [&](size_t index) { return std::string_view(header.tensors[index].name); };
  if (const auto index = find_repeat(header.tensors.size(), name_at)) {
    refuse_tensor(source, header.tensors[*index], "is repeated");
  }
}

}  // namespace qc::checkpoint
