#include "library.hpp"

#include "common/formats.hpp"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

namespace qc::ggml {
namespace {

bool is_ggmls_layout(const host::FormatInfo& format) {
  if (format.gguf_type < 0 || format.gguf_type >= GGML_TYPE_COUNT || format.block_rows != 1) return false;
  const auto type = static_cast<ggml_type>(format.gguf_type);
  return ggml_blck_size(type) > 0 && format.block_length % ggml_blck_size(type) == 0 &&
         static_cast<int64_t>(ggml_row_size(type, format.block_length)) == format.block_bytes &&
         std::ranges::all_of(format.planes, &host::PlaneInfo::optional);
}

std::map<int64_t, Format> find_formats() {
  std::map<int64_t, Format> formats;
  for (const std::string& name : registry().list(QC_FORMAT)) {
    const host::FormatInfo info = host::format_info(registry(), name);
    if (!is_ggmls_layout(info)) continue;
    try {
      static_cast<void>(registry().weights(name.c_str(), 1, info.block_length, cpu, Layout::prepared));
      const bool has_tensor_scale =
          std::ranges::count(info.planes, "tensor_scale", &host::PlaneInfo::name) != 0;
      formats.try_emplace(info.gguf_type, Format{name, info.block_length, has_tensor_scale});
    } catch (const Error& error) {
      say(cat("leaving ", name, " to llama.cpp: ", error.what()));
    }
  }
  return formats;
}

}  // namespace

// Never destroyed, since a program may free its models after the statics have gone.
const Registry& registry() {
  static const Registry& opened = *new Registry;
  return opened;
}

const Format* format_of(const ggml_tensor& tensor) {
  static const auto& formats = *new std::map(find_formats());
  const auto found = formats.find(tensor.type);
  // The KV cache is never multiplied whole, and would grow by the padding of the prepared layout.
  const bool is_whole = tensor.op == GGML_OP_NONE && tensor.view_src == nullptr && tensor.ne[3] == 1 &&
                        !std::string_view(tensor.name).starts_with("cache_");
  return found != formats.end() && is_whole && ggml_is_contiguous(&tensor) && !ggml_is_empty(&tensor) &&
                 tensor.ne[0] % found->second.block_length == 0
             ? &found->second
             : nullptr;
}

Weights describe_weights(const ggml_tensor& tensor, Device device, Layout layout) {
  Weights weights = registry().weights(format_of(tensor)->name.c_str(), tensor.ne[1], tensor.ne[0], device,
                                       layout, tensor.ne[2]);
  weights.data = tensor.data;
  return weights;
}

bool takes_int8(const ggml_tensor& weights, int64_t tokens) {
  // In these, int8's KL is at most 1.03 times stock's, which rounds too.
  static constexpr ggml_type coarse_types[] = {
      GGML_TYPE_Q4_K,  GGML_TYPE_Q4_0,   GGML_TYPE_Q4_1,    GGML_TYPE_IQ4_XS, GGML_TYPE_IQ4_NL,
      GGML_TYPE_MXFP4, GGML_TYPE_Q3_K,   GGML_TYPE_Q2_K,    GGML_TYPE_IQ3_S,  GGML_TYPE_IQ3_XXS,
      GGML_TYPE_IQ2_S, GGML_TYPE_IQ2_XS, GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ1_M,  GGML_TYPE_IQ1_S};
  const char* const given = std::getenv("GGML_QUIXI_ACTIVATIONS");
  const std::string_view asked = given != nullptr ? given : "auto";
  if (asked != "auto" && asked != "bf16" && asked != "int8")
    throw Error(QC_INVALID_ARGUMENT,
                cat("GGML_QUIXI_ACTIVATIONS is ", quote(asked), ", but must be auto, bf16 or int8"));
  // With fewer, int8 is the slower. From 4 bits on it has more to do first, for the outliers.
  const bool is_wide = static_cast<int64_t>(2 * ggml_type_size(weights.type)) >= ggml_blck_size(weights.type);
  const int64_t least_int8_tokens = is_under_test() && given != nullptr ? 17
                                    : is_wide && asked == "auto"        ? 1537
                                                                        : 257;
  constexpr int64_t most_int8_cols = 131072;
  const bool suits = std::ranges::count(coarse_types, weights.type) != 0 && weights.ne[0] <= most_int8_cols;
  return tokens >= least_int8_tokens && (asked == "auto" ? suits : asked == "int8");
}

bool is_under_test() {
  static const bool is_set = std::getenv("GGML_QUIXI_TEST") != nullptr;
  return is_set;
}

void say(const std::string& line) {
  static std::mutex mutex;
  static std::string& last = *new std::string;
  const std::lock_guard lock(mutex);
  if (line != last) std::fprintf(stderr, "quixi: %s\n", line.c_str());
  last = line;
}

}  // namespace qc::ggml
