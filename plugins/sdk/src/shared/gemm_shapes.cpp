// The launch shape of each main loop.
#include "gemm_choice.hpp"

namespace qc::sdk::detail {

StreamConfig choose_stream(const GemmRequest& request, const Target& target, bool hopper) {
  StreamConfig c{};
  c.tokens = smaller(request.tile_tokens(), 16);
  c.teams = target.multiprocessors;
  c.panel_warps = 2;
  c.slab_warps = 2;
  c.token_warps = 1;
  c.stages = 3;
  c.bulk_copies = hopper;
  c.lay_out(request.geometry);
  return c;
}

AmpereConfig choose_ampere(const GemmRequest& request, const Target&) {
  AmpereConfig c{64, 4, ceil_div(request.panels(), 4), 1, 2, 0, 0, 0};
  c.lay_out(request.geometry);
  return c;
}

HopperConfig choose_hopper(const GemmRequest& request, const Target&) {
  HopperConfig c{hopper_shapes[4], ceil_div(request.panels(), 4), 1, 2, 1, 3, 3, 0, 0, 0, 0};
  c.lay_out(request.geometry);
  return c;
}

}  // namespace qc::sdk::detail
