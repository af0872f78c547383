// GPTQ, AWQ, compressed-tensors, HQQ and MLX: where each keeps its codes, scales and zero points.
#include "model/integers.hpp"
#include "model/schemes.hpp"

namespace qc::model {
namespace {

constexpr int64_t kWidths[] = {4, 8, 2, 3};

const checkpoint::Tensor& take_scales(const Layer& layer, std::string_view suffix, const Shape& shape) {
  return layer.take(suffix, {"F16", "BF16", "F32"}, shape);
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

// A layer may have a width of its own, which the words of its zero points show.
int64_t gptq_bits(const Layer& layer, int64_t rows, int64_t zero_words, const Json& stated) {
  const auto fits = [&](int64_t bits) { return ceil_div(rows * bits, 32) == zero_words; };
  for (const int64_t bits : kWidths) {
    if (stated == bits && fits(bits)) return bits;
  }
  if (const auto* bits = std::ranges::find_if(kWidths, fits); bits != std::end(kWidths)) return *bits;
  layer.refuse(cat("GPTQ with ", zero_words * 32 / rows, " bits is not supported; only 2, 3, 4 and 8 are"));
}

// The first version stores one less. It subtracts from whole words, so a zero point of 0 borrows from its
// neighbour. At 3 bits it wraps round instead.
uint8_t gptq_zero(const checkpoint::Tensor& zeros, int64_t row, int64_t group, int64_t bits,
                  bool first_version) {
  const uint32_t top = (1U << bits) - 1;
  const uint32_t ones = first_version && bits != 3 ? ~0U / top : 0;
  const auto words = words_of(zeros, group * zeros.shape[1]);
  const uint8_t zero = code_at(row * bits, bits, [&](int64_t word) { return words(word) + ones; });
  return first_version && bits == 3 ? (zero + 1) & top : zero;
}

// With symmetric codes every zero point is the middle one, so one off everywhere shows a mislabelled version.
void check_gptq_label(const Layer& layer, const Integers& weights, bool first_version) {
  const auto of_the_other = static_cast<float>(middle_code(weights.bits) + (first_version ? 1 : -1));
  for (int64_t i = 0; i < weights.shape[0] * weights.groups; ++i) {
    if (weights.shift(i / weights.groups, i % weights.groups) != of_the_other) return;
  }
  layer.refuse(cat("the settings say symmetric ", first_version ? "gptq" : "gptq_v2",
                   ", but the zero points are the other version's; set checkpoint_format to ",
                   first_version ? "gptq_v2" : "gptq"));
}

// How compressed-tensors fills words. Its earlier releases let no code cross from one into the next.
struct Packing {
  int64_t bits;
  bool crosses;

  [[nodiscard]] int64_t bit_of(int64_t index) const {
    return crosses ? index * bits : index / (32 / bits) * 32 + index % (32 / bits) * bits;
  }
  [[nodiscard]] int64_t words(int64_t count) const { return ceil_div(bit_of(count - 1) + bits, 32); }
};

// The files do not say which group of settings a layer is in, but its size does.
Packing compressed_packing(const Layer& layer, int64_t cols, int64_t words, const Json& settings) {
  std::set<int64_t> widths;
  for (const Json& group : member_of(settings, "config_groups")) {
    const Json& weights = member_of(group, "weights");
    for (const int64_t bits : kWidths) {
      if (text_of(weights, "type") == "int" && text_of(weights, "num_bits") == cat(bits)) widths.insert(bits);
    }
  }
  if (widths.empty()) widths = {4};
  std::vector<Packing> found;
  for (const int64_t bits : widths) {
    const Packing packing{bits, Packing{bits, true}.words(cols) == words};
    if (packing.words(cols) == words) found.push_back(packing);
  }
  if (found.size() == 1) return found[0];
  layer.refuse(cat("\"weight_packed\" has ", words, " words for ", cols, " inputs, which fits ",
                   found.empty() ? "none" : "several", " of the settings' widths"));
}

// Completes weights that have their bits, shape and codes. `zeros` takes the layer's zero points, if it has
// any.
Entry compressed_entry(const Registry& registry, const Layer& layer, const Json& settings, Integers weights,
                       const std::function<decltype(Integers::shift)(int64_t groups, bool one)>& zeros) {
  const bool one = element_count(layer.take("weight_scale", {"F16", "BF16", "F32"})) == 1;
  const auto& scales = one ? layer.take("weight_scale", {})
                           : take_scales(layer, "weight_scale", {weights.shape[0], kAnyExtent});
  const int64_t groups = weights.groups = one ? 1 : scales.shape[1];
  weights.scale = [=, &scales](int64_t row, int64_t group) {
    return float_element(scales, one ? 0 : row * groups + group);
  };
  Json stated;
  bool may_be_symmetric = member_of(settings, "config_groups").empty();
  for (const Json& group : member_of(settings, "config_groups")) {
    const Json& own = member_of(group, "weights");
    may_be_symmetric = may_be_symmetric || member_of(own, "symmetric") != false;
    if (member_of(settings, "config_groups").size() == 1) stated = member_of(own, "group_size");
  }
  if (layer.has("weight_zero_point")) {
    weights.shift = zeros(groups, one);
  } else if (may_be_symmetric) {
    weights.shift = [middle = middle_code(weights.bits)](int64_t, int64_t) {
      return static_cast<float>(middle);
    };
  } else {
    layer.refuse("\"weight_zero_point\" is missing, though symmetric is false");
  }
  if (layer.has("weight_g_idx")) {
    weights.group_index = &layer.take("weight_g_idx", {"I32", "I64"}, {weights.cols()});
  } else {
    weights.group_size = group_size(layer, weights.cols(), groups, stated);
  }
  return integer_entry(registry, layer, weights);
}

}  // namespace

Entry import_gptq(const Registry& registry, const Layer& layer, const Json& settings) {
  const auto& codes = layer.take("qweight", {"I32"}, {kAnyExtent, kAnyExtent});
  const int64_t rows = codes.shape[1];
  const auto& scales = take_scales(layer, "scales", {kAnyExtent, rows});
  const int64_t groups = scales.shape[0];
  const auto& zeros = layer.take("qzeros", {"I32"}, {groups, kAnyExtent});
  const int64_t bits = gptq_bits(layer, rows, zeros.shape[1], member_of(settings, "bits"));
  const int64_t cols = codes.shape[0] * 32 / bits;
  const auto* index = layer.has("g_idx") ? &layer.take("g_idx", {"I32", "I64"}, {cols}) : nullptr;
  if (index == nullptr && member_of(settings, "desc_act") == true && groups > 1)
    layer.refuse("\"g_idx\" is missing, which desc_act needs");
  const bool first_version = gptq_packing(settings) != "gptq_v2";
  const Integers weights{
      .origin = "gptq",
      .bits = bits,
      .shape = {rows, cols},
      .groups = groups,
      .group_size = index != nullptr ? 0 : group_size(layer, cols, groups, member_of(settings, "group_size")),
      .group_index = index,
      .scale = [=, &scales](int64_t row, int64_t group) { return float_element(scales, group * rows + row); },
      .shift = [=, &zeros](int64_t row, int64_t group) -> float {
        return gptq_zero(zeros, row, group, bits, first_version);
      },
      .codes = [=, &codes](int64_t row,
                           uint8_t* out) { unpack_codes(cols, bits, words_of(codes, row, rows), out); }};
  if (member_of(settings, "sym") == true) check_gptq_label(layer, weights, first_version);
  return integer_entry(registry, layer, weights);
}

Entry import_awq(const Registry& registry, const Layer& layer) {
  const auto& codes = layer.take("qweight", {"I32"}, {kAnyExtent, kAnyExtent});
  const int64_t cols = codes.shape[0];
  const int64_t words = codes.shape[1];
  const int64_t rows = words * 8;
  const auto& scales = take_scales(layer, "scales", {kAnyExtent, rows});
  const int64_t groups = scales.shape[0];
  const auto& zeros = layer.take("qzeros", {"I32"}, {groups, words});
  // A word holds the even outputs, and then the odd ones.
  const auto entry = [words](const checkpoint::Tensor& tensor, int64_t line, int64_t row) {
    return code_at(row / 8 * 32 + row % 2 * 16 + row % 8 / 2 * 4, 4, words_of(tensor, line * words));
  };
  return integer_entry(
      registry, layer,
      {"awq",
       4,
       {rows, cols},
       groups,
       group_size(layer, cols, groups, {}),
       nullptr,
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
  if (cols > 32 * codes.shape[1]) layer.refuse("\"weight_shape\" is too wide for \"weight_packed\"");
  const Packing packing = compressed_packing(layer, cols, codes.shape[1], settings);
  const auto read_codes = [=, &codes](int64_t row, uint8_t* out) {
    unpack_codes(cols, packing.bits, words_of(codes, row * codes.shape[1]), out, packing.crosses);
  };
  return compressed_entry(
      registry, layer, settings,
      {.origin = "compressed-tensors", .bits = packing.bits, .shape = {rows, cols}, .codes = read_codes},
      [&](int64_t groups, bool /*one*/) {
        const auto& zeros = layer.take("weight_zero_point", {"I32"}, {packing.words(rows), groups});
        return [=, &zeros](int64_t row, int64_t group) -> float {
          return code_at(packing.bit_of(row), packing.bits, words_of(zeros, group, groups));
        };
      });
}

Entry import_int_quantized(const Registry& registry, const Layer& layer, const Json& settings) {
  const auto& codes = layer.take("weight", {"I8"}, {kAnyExtent, kAnyExtent});
  const auto unsigned_element = [](const checkpoint::Tensor& tensor, int64_t index) -> uint8_t {
    return element<uint8_t>(tensor, index) ^ 128;
  };
  const auto read_codes = [=, &codes, cols = codes.shape[1]](int64_t row, uint8_t* out) {
    for (int64_t i = 0; i < cols; ++i) out[i] = unsigned_element(codes, row * cols + i);
  };
  return compressed_entry(
      registry, layer, settings,
      {.origin = "compressed-tensors", .bits = 8, .shape = codes.shape, .codes = read_codes},
      [&](int64_t groups, bool one) {
        const auto& zeros = layer.take("weight_zero_point", {"I8"}, layer.take("weight_scale", {}).shape);
        return [=, &zeros](int64_t row, int64_t group) -> float {
          return unsigned_element(zeros, one ? 0 : row * groups + group);
        };
      });
}

Entry import_mlx(const Registry& registry, const Layer& layer, const Json& settings) {
  const Json& own = member_of(settings, layer.prefix().substr(0, layer.prefix().size() - 1).c_str());
  // The settings' check has seen that both are numbers that MLX knows.
  const auto [bits_text, size_text] = mlx_bits_and_group_size(own.is_object() ? own : settings);
  const int64_t bits = std::stoll(bits_text);
  const int64_t size = std::stoll(size_text);
  const bool stacked = layer.take("scales", {}).shape.size() == 3;
  const auto& scales = take_scales(layer, "scales", Shape(stacked ? 3 : 2, kAnyExtent));
  const auto& offsets = take_scales(layer, "biases", scales.shape);
  const int64_t groups = scales.shape.back();
  const int64_t words = groups * size * bits / 32;
  Shape shape = scales.shape;
  shape.back() = words;
  const auto& codes = layer.take("weight", {"U32"}, shape);
  shape.back() = groups * size;
  return integer_entry(
      registry, layer,
      {"mlx", bits, shape, groups, size, nullptr,
       [=, &scales](int64_t row, int64_t group) { return float_element(scales, row * groups + group); },
       [=, &offsets](int64_t row, int64_t group) { return float_element(offsets, row * groups + group); },
       [=, &codes](int64_t row, uint8_t* out) {
         unpack_codes(groups * size, bits, words_of(codes, row * words), out);
       },
       true});
}

Entry import_hqq(const Registry& registry, const Layer& layer) {
  const auto setting = [&](std::string_view suffix) {
    const auto& tensor = layer.take(suffix, {"U8", "I32", "I64", "F32"});
    return tensor.type->name == "F32" ? std::llround(float_element(tensor, 0)) : integer_element(tensor, 0);
  };
  if (setting("nbits") != 4)
    layer.refuse(cat("HQQ with ", setting("nbits"), " bits is not supported; only 4 is"));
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
  return integer_entry(
      registry, layer,
      {"hqq",
       4,
       {rows, cols},
       groups,
       group_size(layer, cols, groups, {}),
       nullptr,
       [=, &scales](int64_t row, int64_t group) { return float_element(scales, row * groups + group); },
       [=, &zeros](int64_t row, int64_t group) { return float_element(zeros, row * groups + group); },
       // The first half of the matrix is in the high nibbles.
       [=, &codes](int64_t row, uint8_t* out) {
         for (int64_t i = row * cols; i < (row + 1) * cols; ++i)
           *out++ = i < half ? element<uint8_t>(codes, i) >> 4 : element<uint8_t>(codes, i - half) & 15;
       }});
}

}  // namespace qc::model
