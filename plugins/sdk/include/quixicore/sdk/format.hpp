// A weight format is a description, from which the SDK builds every kernel. See docs/adding-a-format.md.
//
//   struct Example {
//     static constexpr int block_length = 32;  // weights in a block
//     static constexpr int block_bytes = 18;
//     static constexpr int group_length = 32;  // weights that share a scale
//     using Codes = Striped<2, 4, 16>;         // format/fields.hpp
//     using Element = Integer<8>;              // format/elements.hpp
//     QC_HD static Scale group(const Block& block, int index) { return {block.f16(0)}; }
//     QC_HD static void encode(const Source& source, BlockWriter<Example> out);  // optional
//   };
//   QC_FORMAT(Example);
#pragma once

#include <quixicore/sdk/format/check.hpp>

// Ends a format's header, at global scope. It checks the description, and in the format's own plugin it also
// names the one that the kernels are built from.
#ifdef QC_FORMAT_HEADER
#define QC_FORMAT(Description) using QcPluginFormat = qc::sdk::detail::Checked<Description>::Format
#else
#define QC_FORMAT(Description) static_assert(qc::sdk::detail::Checked<Description>::Format::block_bytes > 0)
#endif
