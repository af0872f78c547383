// A weight format is a description, from which the SDK builds every kernel. See docs/formats.md.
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

#include <quixicore/sdk/format/block.hpp>
#include <quixicore/sdk/format/elements.hpp>
#include <quixicore/sdk/format/fields.hpp>

namespace qc::sdk {

template <class F>
concept EncodesBlocks = requires {
  &F::encode;
};

// For formats whose blocks depend on each other or on planes. regions(rows, cols) says into how many
// independent parts a matrix falls, and encode_region(source, MatrixWriter, index) writes one of them.
template <class F>
concept EncodesRegions = requires {
  &F::encode_region;
};

template <class F>
concept HasEncoder = EncodesBlocks<F> || EncodesRegions<F>;

// Optional: `group_rows`, a multiple of 32, says that so many rows have the same groups, held in planes.
template <class F>
concept SharesGroupsAcrossRows = requires {
  F::group_rows;
};

// `planes` is an array of names, in the manifest's order.
template <class F>
concept HasPlanes = requires {
  F::planes;
};

template <class F>
constexpr bool check_format() {
  constexpr int length = F::block_length;
  static_assert(length == 16 || length == 32 || length == 64 || length == 128 || length == 256,
                "block_length must be 16, 32, 64, 128 or 256");
  static_assert(F::group_length >= 16 && length % F::group_length == 0,
                "group_length must be at least 16 and divide block_length");
  static_assert(F::Codes::bits >= 1 && F::Codes::bits <= 8, "a code must have 1 to 8 bits");
  static_assert(F::Codes::begin >= 0 && F::Codes::begin + length * F::Codes::bits / 8 <= F::block_bytes,
                "the codes do not fit in block_bytes");
  if constexpr (SharesGroupsAcrossRows<F>)
    static_assert(F::group_rows % 32 == 0, "group_rows must be a multiple of 32");
  return true;
}

}  // namespace qc::sdk

// Ends a format's header, at global scope, and names the description that the plugin is built from.
#define QC_FORMAT(Description)        \
  using QcPluginFormat = Description; \
  static_assert(qc::sdk::check_format<Description>())
