#!/usr/bin/env bash
# Builds a format outside the tree. The case is new-format, faults, rebuild, or the name of an example.
source "$(dirname "$0")/outsider.sh"

use_format() {
  expect 0 "^$1 " quixi list formats
  expect 0 ' 0 failed' quixi verify "$1"
  expect 0 'Passed' quixi run --format "$1"
  expect 0 "\| $1 " quixi bench --preset quick --format "$1" --out results
  head -c 2048 /dev/zero >zeros.f32
  expect 0 "2 x 256 $1" quixi pack --format "$1" --cols 256 zeros.f32 packed.bin "${@:2}"
}

# Starts again from the files that new-format wrote, and edits the header and the manifest.
edit() {
  sed "$1" original/mine.hpp >project/mine.hpp
  sed "${2:-}" original/mine.yaml >project/mine.yaml
}

expect_fault() {
  expect 0 '' compile
  expect 1 "$1" quixi verify project/build
}

find_faults() {
  cp -r project original
  configure OFF
  edit 's/return {block.f16(0)}/return {2 * block.f16(0)}/'
  expect_fault 'FAILED +the example block: the decoder is wrong.* weight 0 decodes to -32'
  edit 's/encode_with_scale(source, out, 0);/& out.bytes[1] ^= 0x80;/' '/^    example:/,/weights:/d'
  expect_fault 'FAILED +encoding and decoding: the decoder does not undo the encoder'
  edit 's/return {block.f16(0)}/return {block.f16(0) + static_cast<float>(block.u8(18))}/' '/^    example:/,/weights:/d'
  expect_fault 'the decoder overruns its block of 18 bytes'
  edit 's/encode_with_scale(source, out, 0);/& out.f16(18, 1);/'
  expect_fault 'the encoder overruns its block of 18 bytes'
  edit 's/encode_with_scale(source, out, 0);/& if (source.importance != nullptr) __builtin_trap();/'
  expect_fault 'FAILED +quantize on cpu: the plugin crashed with signal .* in quantize'
  edit '' 's/^sdk_kernels.*/&\nkernels:\n  - {operation: qgemm_int, devices: [cpu]}/'
  expect_fault 'the manifest lists the cpu kernel .* of qgemm_int for mine, which the library lacks'
  edit '' 's/^sdk_kernels.*/&\nkernels:\n  - {operation: levitate, devices: [cpu]}/'
  expect_fault 'FAILED +the manifest: .*levitate'

  edit '/static void encode/,/^  }/d' 's/^sdk_kernels.*/sdk_kernels: {without: [quantize, qgemm_glu]}/'
  expect 0 '' compile
  expect 0 'unchecked +qgemm on cpu' quixi verify mine
  expect 1 '^0$' grep -c '"quantize"\|qgemm_glu' <(quixi info mine --json)

  # As people save it: with a byte order mark and CRLF, indented, and as one flow mapping.
  edit '' '1s/^/\xef\xbb\xbf/; s/$/\r/'
  expect 0 '' compile
  expect 0 'qgemm_glu' quixi info mine
  edit '' 's/^/  /; 1i # schema_version: 1 lists its kernels'
  expect 0 '' compile
  expect 0 'qgemm_glu' quixi info mine
  echo '{"schema_version": 2, "name": "mine", "family": "quantization", "library": "libqc_mine.so", "abi": 1,
    "formats": {"mine": {"block_length": 32, "block_bytes": 18}}, "sdk_kernels": "all"}' >project/mine.yaml
  expect 0 '' compile
  expect 0 'qgemm_glu' quixi info mine
}

# As a later release would: a row in the table, and nothing else.
gain_an_operation() {
  local table=$prefix/share/quixicore/kernels/format/operations.cpp
  mv "$table" whole.cpp
  sed '/{"moe_grouped_qswiglu"/d' whole.cpp >"$table"
  configure OFF
  expect 0 '' compile
  expect 1 '^0$' grep -c moe_grouped_qswiglu <(quixi info mine)
  cp whole.cpp "$table"
  expect 0 '' compile
  expect 0 'unchecked +moe_grouped_qswiglu on cpu' quixi verify mine
}

case $case in
  new-format)
    quixi new-format mine project
    lines=$(cat project/* | wc -l)
    expect 0 '' test "$lines" -lt 100
    ARCHITECTURES=native # With no GPU that has Ampere too, which CI's own build leaves out.
    configure "$CUDA"
    expect 0 '' compile
    use_format mine
    sed -i '/using Codes/d' project/mine.hpp
    expect 0 '^1$' grep -c 'error:' <(compile || true)
    ;;
  faults)
    quixi new-format mine project
    find_faults
    ;;
  rebuild)
    quixi new-format mine project
    gain_an_operation
    ;;
  *)
    cp -r "$source/hosttools/examples/formats/$case" project
    configure "$CUDA"
    expect 0 '' compile
    if [[ $case == row_codebook ]]; then use_format "$case" --scales codebook.f16; else use_format "$case"; fi
    ;;
esac
