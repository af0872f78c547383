// Checks of a format that do not take its CPU kernels on trust, as the harness does.
#pragma once

#include "common/formats.hpp"

#include <span>

namespace qc::harness {

struct FormatCheck {
  const char* name;
  // False when it does not apply to the format. Throws what is wrong.
  bool (*run)(const Registry& registry, const host::FormatInfo& format);
};

std::span<const FormatCheck> format_checks();

}  // namespace qc::harness
