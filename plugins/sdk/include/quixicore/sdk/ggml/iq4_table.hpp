// The values of ggml's IQ4_NL and IQ4_XS (ggml, MIT licence).
#pragma once

#include <quixicore/sdk/format/elements.hpp>

namespace qc::sdk::ggml {

inline constexpr float iq4_values[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                       1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace qc::sdk::ggml
