#include "gemm_choice.hpp"

#include "gemm_costs.hpp"

namespace qc::sdk::detail {
namespace {

constexpr const char* variant_names[] = {"auto", "stream_sm80", "stream_sm90", "tile_sm80", "tile_sm90"};

// Past 8 tokens mma.sync needs two instructions for a tile of weights, and each row of x a copy of its own.
int most_streamed_tokens(const GemmRequest& request, const Target& target) {
  const bool prefers_wgmma =
      target.compiled_arch == 90 && !request.geometry.decoder.deals_x && request.block_tokens == 0;
  return prefers_wgmma ? 12 : StreamConfig::max_tokens;
}

Variant pick_variant(const GemmRequest& request, const Target& target) {
  const Variant stream = target.compiled_arch >= 90 ? Variant::stream_sm90 : Variant::stream_sm80;
  const Variant tile = target.compiled_arch == 90 ? Variant::tile_sm90 : Variant::tile_sm80;
  if (request.variant == Variant::automatic) {
    return request.batch_invariant || request.tile_tokens() > most_streamed_tokens(request, target) ? tile
                                                                                                    : stream;
  }
  const bool streams = request.variant == Variant::stream_sm80 || request.variant == Variant::stream_sm90;
  const std::string forced = std::string("variant ") + variant_name(request.variant);
  if (streams && request.batch_invariant) {
    throw Error(QC_NOT_IMPLEMENTED, forced + " is not batch invariant; only the tile variants are");
  }
  if ((request.variant == Variant::stream_sm90 || request.variant == Variant::tile_sm90) &&
      request.variant != stream && request.variant != tile) {
    throw Error(QC_NOT_IMPLEMENTED,
                forced + " needs a Hopper GPU and a build for 90a; this GPU runs code for sm_" +
                    std::to_string(target.compiled_arch));
  }
  return request.variant;
}

// Keeps the first of the fastest configs in `best`.
template <class Config>
Offer<Config> keep_fastest(Config& best, double& least) {
  return [&](const Config& config, double cycles) {
    if (cycles >= least) return;
    best = config;
    least = cycles;
  };
}

std::string counted(int64_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string describe_blocks(int64_t blocks, int panels, int tokens, int splits, int shared_bytes) {
  return counted(blocks, "block") + " of up to " + counted(int64_t{panels} * panel_rows, "row") + " by " +
         counted(tokens, "token") + (splits > 1 ? ", K split " + std::to_string(splits) + " ways" : "") +
         ", " + std::to_string(ceil_div(shared_bytes, 1024)) + " KiB of shared memory each";
}

}  // namespace

Variant variant_named(std::string_view name) {
  const auto* found = std::find(std::begin(variant_names), std::end(variant_names), name);
  if (found == std::end(variant_names))
    throw Error(QC_NOT_IMPLEMENTED, "this plugin has no variant " + std::string(name));
  return static_cast<Variant>(found - std::begin(variant_names));
}

const char* variant_name(Variant variant) { return variant_names[static_cast<int>(variant)]; }

GemmChoice choose_gemm(const GemmRequest& request, const Target& target) {
  GemmChoice choice{};
  choice.variant = pick_variant(request, target);
  double least = INFINITY;
  if (choice.variant == Variant::tile_sm90) {
    list_hopper_configs(request, target, keep_fastest(choice.hopper, least));
  } else if (choice.variant == Variant::tile_sm80) {
    list_ampere_configs(request, target, keep_fastest(choice.ampere, least));
  } else {
    list_stream_configs(request, target, choice.variant == Variant::stream_sm90,
                        keep_fastest(choice.stream, least));
  }
  if (std::isinf(least)) {
    throw Error(QC_NOT_IMPLEMENTED,
                std::string("variant ") + variant_name(choice.variant) + " does not fit this GPU's " +
                    std::to_string(target.shared_bytes_per_block) + " bytes of shared memory");
  }
  return choice;
}

uint64_t partial_sum_bytes(const GemmRequest& request, const GemmChoice& choice) {
  if (choice.variant != Variant::tile_sm80 || choice.ampere.splits == 1) return 0;
  return uint64_t{sizeof(float)} * choice.ampere.splits * request.tokens * request.panels() * panel_rows;
}

std::string explain_gemm(const GemmRequest& request, const Target& target, const GemmChoice& choice) {
  std::string why;
  if (request.variant != Variant::automatic) {
    why = "the caller forced it";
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
           describe_blocks(config.teams * request.token_tiles(config.shape.tokens) * config.splits,
                           config.panels(), config.shape.tokens, config.splits, config.shared_bytes());
    if (config.most_blocks > 0)
      why += ", done in turn by " + std::to_string(config.most_blocks) + " that stay";
    if (config.sharers > 1) why += ", in pairs that share x";
  } else if (choice.variant == Variant::tile_sm80) {
    const AmpereConfig& config = choice.ampere;
    why += "cp.async and mma.sync, " +
           describe_blocks(config.teams * request.token_tiles(config.tokens) * config.splits,
                           AmpereConfig::panels, config.tokens, config.splits,
                           config.shared_bytes(request.geometry));
  } else {
    const StreamConfig& config = choice.stream;
    why += std::string(config.bulk_copies ? "bulk copies" : "cp.async") + " and mma.sync, " +
           describe_blocks(int64_t{config.teams} * config.splits(), config.panel_warps, config.tokens,
                           config.splits(), config.shared_bytes());
  }
  return why + ". Weights that are not prepared take a slower, plain kernel";
}

}  // namespace qc::sdk::detail
