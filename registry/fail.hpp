#pragma once

#include <quixicore/types.hpp>

#include "support/names.hpp"

namespace qc::registry {

// Out of line, so that a caller's usual path holds none of the message.
[[noreturn, gnu::cold, gnu::noinline]] void fail(qc_status status, const auto&... pieces) {
  throw Error(status, cat(pieces...));
}

}  // namespace qc::registry
