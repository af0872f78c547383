// ggml's Q4_0. The SDK has its description, since a KV cache can hold it too.
#pragma once

#include <quixicore/sdk/detail/kv_formats.hpp>

QC_FORMAT(qc::formats::Q4_0);
