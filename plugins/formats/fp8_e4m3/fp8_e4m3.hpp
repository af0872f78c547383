// E4M3 bytes with an f16 scale. The SDK has its description, since a KV cache can hold it too.
#pragma once

#include <quixicore/sdk/detail/kv_formats.hpp>

QC_FORMAT(qc::formats::Fp8E4m3);
