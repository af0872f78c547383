#pragma once

#include <quixicore/quixicore.h>

#include <memory>

namespace qc::core {

// Keeps the registry after qc_close, as a plan does. See exports.map.
QC_API std::shared_ptr<qc_registry> share(const qc_registry& registry);

}  // namespace qc::core
