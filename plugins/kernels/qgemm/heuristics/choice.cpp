#include <kernels/qgemm/heuristics/choice.hpp>

#include <kernels/common/variants.hpp>
#include <kernels/qgemm/heuristics/costs.hpp>
#include <kernels/qgemm/layout/expanded.hpp>

namespace qc::kernels {
namespace {

constexpr const char* variant_names[] = {"stream_sm80", "stream_sm90", "tile_sm80", "tile_sm90"};

// Past 8 tokens mma.sync needs two instructions for a tile of weights, and each row of x a copy of its own.
int most_streamed_tokens(const GemmRequest& request, const Target& target) {
  const bool prefers_wgmma =
      target.compiled_arch == 90 && !request.geometry.decoder.permutes_k && request.block_tokens == 0;
  return prefers_wgmma ? 12 : StreamConfig::max_tokens;
}

Variant pick_variant(const GemmRequest& request, const Target& target) {
  const char* varies = request.is_int8           ? "takes no int8 activations; only the tile variants do"
                       : request.batch_invariant ? "is not batch invariant; only the tile variants are"
                                                 : nullptr;
  const char* too_long = request.tile_tokens() > most_streamed_tokens(request, target)
                             ? "is slower for so many tokens"
                             : nullptr;
  const char* too_old = target.compiled_arch >= 90 ? varies : unless_hopper(target.compiled_arch);
  const std::string name =
      choose_variant(request.variant, {{"stream_sm90", too_old, too_long},
                                       {"stream_sm80", varies, too_long},
                                       {"tile_sm90", unless_hopper(target.compiled_arch)},
                                       {"tile_sm80"}})
          .name;
  return static_cast<Variant>(std::find(std::begin(variant_names), std::end(variant_names), name) -
                              variant_names);
}

// An expert has too few tokens to pay for expanding its weights.
GemmRequest as_multiplied(GemmRequest request) {
  request.is_expanded = request.is_int8 && request.block_tokens == 0 &&
                        request.tokens > most_unexpanded_tokens &&
                        int64_t{request.rows} * request.cols <= most_expanded_bytes;
  if (request.is_expanded) request.geometry = Layout<Expanded>::geometry();
  return request;
}

// Calls takes(cycles) for each launch shape of the variant, and keeps the last for which it is true.
GemmChoice go_through_shapes(const GemmRequest& given, const Target& target,
                             const std::function<bool(double)>& takes) {
  const GemmRequest request = as_multiplied(given);
  GemmChoice choice{};
  choice.expands = request.is_expanded;
  choice.variant = pick_variant(request, target);
  const auto into = [&](auto& kept) {
    return [&](const auto& config, double cycles) {
      if (takes(cycles)) kept = config;
    };
  };
  if (choice.variant == Variant::tile_sm90) {
    list_hopper_configs(request, target, into(choice.hopper));
  } else if (choice.variant == Variant::tile_sm80) {
    list_ampere_configs(request, target, into(choice.ampere));
  } else {
    list_stream_configs(request, target, choice.variant == Variant::stream_sm90, into(choice.stream));
  }
  return choice;
}

std::string counted(int64_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string describe_blocks(int64_t blocks, int n_tiles, int tokens, int split_k, int shared_bytes) {
  return counted(blocks, "block") + " of up to " + counted(int64_t{n_tiles} * n_tile_rows, "row") + " by " +
         counted(tokens, "token") + (split_k > 1 ? ", K split " + std::to_string(split_k) + " ways" : "") +
         ", " + std::to_string(ceil_div(shared_bytes, 1024)) + " KiB of shared memory each";
}

}  // namespace

const char* variant_name(Variant variant) { return variant_names[static_cast<int>(variant)]; }

std::vector<double> estimate_launch_shapes(const GemmRequest& request, const Target& target) {
  std::vector<double> estimates;
  go_through_shapes(request, target, [&](double cycles) { return estimates.emplace_back(cycles) < 0; });
  return estimates;
}

GemmChoice choose_gemm(const GemmRequest& request, const Target& target) {
  double least = INFINITY;
  int offers = 0;
  const GemmChoice choice = go_through_shapes(request, target, [&](double cycles) {
    const bool is_best = cycles < least;
    least = std::min(least, cycles);
    return offers++ == request.launch_shape || (request.launch_shape < 0 && is_best);
  });
  if (offers > 0 && request.launch_shape >= offers) {
    throw Error(QC_INVALID_ARGUMENT, "launch_shape is " + std::to_string(request.launch_shape) +
                                         ", but this product has " + counted(offers, "shape"));
  }
  if (std::isinf(least)) {
    throw Error(QC_NOT_IMPLEMENTED,
                std::string("variant ") + variant_name(choice.variant) + " does not fit this GPU's " +
                    std::to_string(target.shared_bytes_per_block) + " bytes of shared memory");
  }
  return choice;
}

uint64_t split_k_bytes(const GemmRequest& request, const GemmChoice& choice) {
  if (choice.variant != Variant::tile_sm80 || choice.ampere.split_k == 1) return 0;
  return uint64_t{sizeof(float)} * choice.ampere.split_k * request.tokens * request.n_tiles() * n_tile_rows;
}

std::string explain_gemm(const GemmRequest& request, const Target& target, const GemmChoice& choice) {
  std::string why;
  if (request.variant != "auto") {
    why = "the caller forced it";
  } else if (request.is_int8) {
    why = "int8 activations need a tile kernel";
  } else if (request.batch_invariant) {
    why = "batch invariance needs a tile kernel that leaves K whole";
  } else {
    why = "the streaming kernel is the quicker for up to " +
          counted(most_streamed_tokens(request, target), "token") + ", there " +
          (request.tile_tokens() == 1 ? "is " : "are ") + std::to_string(request.tile_tokens());
  }
  why += ", and the code is for sm_" + std::to_string(target.compiled_arch) + ": ";
  if (choice.variant == Variant::tile_sm90) {
    const HopperConfig& config = choice.hopper;
    why += "TMA and wgmma, " +
           describe_blocks(config.grid_n * request.token_tiles(config.shape.tokens) * config.split_k,
                           config.n_tiles(), config.shape.tokens, config.split_k, config.shared_bytes());
    if (config.persistent_blocks > 0)
      why += ", done by " + std::to_string(config.persistent_blocks) + " persistent ones";
    if (config.multicast > 1) why += ", in pairs that multicast x";
  } else if (choice.variant == Variant::tile_sm80) {
    const AmpereConfig& config = choice.ampere;
    why += "cp.async and mma.sync, " +
           describe_blocks(config.grid_n * request.token_tiles(config.tokens) * config.split_k,
                           AmpereConfig::n_tiles, config.tokens, config.split_k,
                           config.shared_bytes(as_multiplied(request).geometry));
  } else {
    const StreamConfig& config = choice.stream;
    why += std::string(config.bulk_copies ? "bulk copies" : "cp.async") + " and mma.sync, " +
           describe_blocks(int64_t{config.grid_n} * config.split_k(), config.warps_n, config.tokens,
                           config.split_k(), config.shared_bytes());
  }
  if (choice.expands) why += ", on weights that are expanded to int8 first";
  return request.is_int8 ? why : why + ". Weights that are not prepared take a slower, plain kernel";
}

}  // namespace qc::kernels
