// A description's vocabulary, and the searches that encoders share. They run on the host and the device,
// and give the same bits on both.
#pragma once

#include <quixicore/sdk/encode/blocks.hpp>
