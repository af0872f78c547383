// GPTQ, AWQ, compressed-tensors and HQQ: where each keeps its codes, scales and zero points.
#include "model/int4.hpp"
#include "model/schemes.hpp"

namespace qc::model {
namespace {

constexpr int64_t kCodesPerWord = 8;

uint8_t nibble(uint32_t word, int64_t place) { return word >> (4 * place) & 15; }

const checkpoint::Tensor& take_scales(const Layer& layer, std::string_view suffix, const Shape& shape) {
  return layer.take(suffix, {"F16", "BF16", "F32"}, shape);
}

void require_four_bits(const Layer& layer, const char* scheme, int64_t bits) {
  if (bits != 4)
    layer.refuse(std::string(scheme) + " with " + std::to_string(bits) + " bits is not supported; only 4 is");
}

// A layer may have settings of its own, so its shapes overrule the `stated` size. They cannot tell the size
// when the last group is short.
int64_t group_size(const Layer& layer, int64_t cols, int64_t groups, const Json& stated) {
  const int64_t size = stated.is_number_integer() ? stated.get<int64_t>() : 0;
  if (size > 0 && size <= cols && ceil_div(cols, size) == groups) return size;
  if (cols % groups != 0)
    layer.refuse("K is " + std::to_string(cols) + ", which the settings do not cut into " +
                 std::to_string(groups) + " groups");
  return cols / groups;
}

// With symmetric codes every zero point is 8, so 7 or 9 everywhere shows that the version is mislabelled.
void check_gptq_label(const Layer& layer, const checkpoint::Tensor& zeros, bool second_version) {
  const uint32_t of_the_other = second_version ? 0x77777777 : 0x88888888;
  for (int64_t i = 0; i < element_count(zeros); ++i) {
    if (element<uint32_t>(zeros, i) != of_the_other) return;
  }
  layer.refuse(std::string("the settings say symmetric ") + (second_version ? "gptq_v2" : "gptq") +
               ", but the zero points are the other version's; set checkpoint_format to " +
               (second_version ? "gptq" : "gptq_v2"));
}

}  // namespace

Entry import_gptq(const Registry& registry, const Layer& layer, const Json& settings) {
  const auto& codes = layer.take("qweight", {"I32"}, {kAnyExtent, kAnyExtent});
  const int64_t rows = codes.shape[1];
  const int64_t cols = codes.shape[0] * kCodesPerWord;
  const auto& scales = take_scales(layer, "scales", {kAnyExtent, rows});
  const int64_t groups = scales.shape[0];
  const auto& zeros = layer.take("qzeros", {"I32"}, {groups, kAnyExtent});
  const int64_t zero_words = zeros.shape[1];
  if (zero_words != ceil_div(rows, kCodesPerWord)) {
    require_four_bits(layer, "GPTQ", zero_words * 32 / rows);
    layer.refuse("\"qzeros\" has " + std::to_string(zero_words) + " words for " + std::to_string(rows) +
                 " outputs");
  }
  const auto* index = layer.has("g_idx") ? &layer.take("g_idx", {"I32", "I64"}, {cols}) : nullptr;
  if (index == nullptr && member_of(settings, "desc_act") == true && groups > 1)
    layer.refuse("\"g_idx\" is missing, which desc_act needs");
  const bool second_version = gptq_packing(settings) == "gptq_v2";
  if (member_of(settings, "sym") == true) check_gptq_label(layer, zeros, second_version);
  // The first version subtracts from the whole word, so a zero point of 0 borrows from its neighbour.
  const uint32_t correction = second_version ? 0 : 0x11111111;
  return int4_entry(
      registry, layer,
      {"gptq", rows, cols, groups,
       index != nullptr ? 0 : group_size(layer, cols, groups, member_of(settings, "group_size")), index,
       [=, &scales](int64_t row, int64_t group) { return float_element(scales, group * rows + row); },
       [=, &zeros](int64_t row, int64_t group) -> float {
         return nibble(element<uint32_t>(zeros, group * zero_words + row / kCodesPerWord) + correction,
                       row % kCodesPerWord);
       },
       [=, &codes](int64_t row, uint8_t* out) {
         for (int64_t word = 0; word < cols / kCodesPerWord; ++word) {
           const auto eight = element<uint32_t>(codes, word * rows + row);
           for (int i = 0; i < kCodesPerWord; ++i) *out++ = nibble(eight, i);
         }
       }});
}

Entry import_awq(const Registry& registry, const Layer& layer) {
  const auto& codes = layer.take("qweight", {"I32"}, {kAnyExtent, kAnyExtent});
  const int64_t cols = codes.shape[0];
  const int64_t words = codes.shape[1];
  const int64_t rows = words * kCodesPerWord;
  const auto& scales = take_scales(layer, "scales", {kAnyExtent, rows});
  const int64_t groups = scales.shape[0];
  const auto& zeros = layer.take("qzeros", {"I32"}, {groups, words});
  // A word holds the even outputs, and then the odd ones.
  const auto entry = [words](const checkpoint::Tensor& tensor, int64_t line, int64_t row) {
    return nibble(element<uint32_t>(tensor, line * words + row / kCodesPerWord),
                  row % 2 * 4 + row % kCodesPerWord / 2);
  };
  return int4_entry(
      registry, layer,
      {"awq", rows, cols, groups, group_size(layer, cols, groups, {}), nullptr,
       [=, &scales](int64_t row, int64_t group) { return float_element(scales, group * rows + row); },
       [=, &zeros](int64_t row, int64_t group) -> float { return entry(zeros, group, row); },
       [=, &codes](int64_t row, uint8_t* out) {
         for (int64_t column = 0; column < cols; ++column) out[column] = entry(codes, column, row);
       }});
}

Entry import_pack_quantized(const Registry& registry, const Layer& layer, const Json& settings) {
  const auto& codes = layer.take("weight_packed", {"I32"}, {kAnyExtent, kAnyExtent});
  const auto& shape = layer.take("weight_shape", {"I32", "I64"}, {2});
  const int64_t rows = codes.shape[0];
  const int64_t cols = integer_element(shape, 1);
  if (integer_element(shape, 0) != rows || cols <= 0)
    layer.refuse("\"weight_shape\" does not fit \"weight_packed\", which is " + shape_text(codes.shape));
  require_whole_blocks(layer, cols, 32);
  if (codes.shape[1] != cols / kCodesPerWord) {
    require_four_bits(layer, "compressed-tensors", codes.shape[1] * 32 / cols);
    layer.refuse("\"weight_packed\" has " + std::to_string(codes.shape[1]) + " words for " +
                 std::to_string(cols) + " inputs");
  }
  const bool one_scale = element_count(layer.take("weight_scale", {"F16", "BF16", "F32"})) == 1;
  const auto& scales =
      one_scale ? layer.take("weight_scale", {}) : take_scales(layer, "weight_scale", {rows, kAnyExtent});
  const int64_t groups = one_scale ? 1 : scales.shape[1];
  const auto* zeros = layer.has("weight_zero_point")
                          ? &layer.take("weight_zero_point", {"I32"}, {ceil_div(rows, kCodesPerWord), groups})
                          : nullptr;
  const auto* index =
      layer.has("weight_g_idx") ? &layer.take("weight_g_idx", {"I32", "I64"}, {cols}) : nullptr;

  Json stated;
  bool may_be_symmetric = member_of(settings, "config_groups").empty();
  for (const Json& group : member_of(settings, "config_groups")) {
    const Json& weights = member_of(group, "weights");
    may_be_symmetric = may_be_symmetric || member_of(weights, "symmetric") != false;
    if (member_of(settings, "config_groups").size() == 1) stated = member_of(weights, "group_size");
  }
  if (zeros == nullptr && !may_be_symmetric)
    layer.refuse("\"weight_zero_point\" is missing, though symmetric is false");
  return int4_entry(
      registry, layer,
      {"compressed-tensors", rows, cols, groups,
       index != nullptr ? 0 : group_size(layer, cols, groups, stated), index,
       [=, &scales](int64_t row, int64_t group) {
         return float_element(scales, one_scale ? 0 : row * groups + group);
       },
       [=](int64_t row, int64_t group) -> float {
         if (zeros == nullptr) return 8;
         return nibble(element<uint32_t>(*zeros, row / kCodesPerWord * groups + group), row % kCodesPerWord);
       },
       [=, &codes](int64_t row, uint8_t* out) { unpack_nibbles(codes, row * cols / 2, cols, out); }});
}

Entry import_hqq(const Registry& registry, const Layer& layer) {
  const auto setting = [&](std::string_view suffix) {
    const auto& tensor = layer.take(suffix, {"U8", "I32", "I64", "F32"});
    return tensor.type->name == "F32" ? std::llround(float_element(tensor, 0)) : integer_element(tensor, 0);
  };
  require_four_bits(layer, "HQQ", setting("nbits"));
  if (setting("axis") != 1)
    layer.refuse("HQQ with axis 0 is not supported, since its groups run across rows; only axis 1 is");
  const auto& codes = layer.take("W_q", {});  // With view_as_float the bytes carry another dtype.
  const auto& shape = layer.take("shape", {"I32", "I64"}, {2});
  const int64_t rows = integer_element(shape, 0);
  const int64_t cols = integer_element(shape, 1);
  const int64_t half = std::ssize(codes.data);
  if (rows <= 0 || cols <= 0 || 2 * half % rows != 0 || 2 * half / rows != cols)
    layer.refuse("\"shape\" does not fit the " + std::to_string(half) + " bytes of \"W_q\"");
  const auto& scales = take_scales(layer, "scale", {kAnyExtent, 1});
  const auto& zeros = take_scales(layer, "zero", scales.shape);
  if (scales.shape[0] % rows != 0)
    layer.refuse("HQQ with groups that run on into the next row is not supported");
  const int64_t groups = scales.shape[0] / rows;
  layer.drop({"group_size", "packing", "unpack_view_dtype", "view_as_float", "quant_scale", "quant_zero",
              "compute_dtype", "offload_meta", "encoded_state_dict", "stores_quant_config", "channel_wise",
              "optimize", "round_zero"});
  return int4_entry(
      registry, layer,
      {"hqq", rows, cols, groups, group_size(layer, cols, groups, {}), nullptr,
       [=, &scales](int64_t row, int64_t group) { return float_element(scales, row * groups + group); },
       [=, &zeros](int64_t row, int64_t group) { return float_element(zeros, row * groups + group); },
       // The first half of the matrix is in the high nibbles.
       [=, &codes](int64_t row, uint8_t* out) {
         for (int64_t i = row * cols; i < (row + 1) * cols; ++i)
           *out++ = i < half ? element<uint8_t>(codes, i) >> 4 : element<uint8_t>(codes, i - half) & 15;
       }});
}

}  // namespace qc::model
