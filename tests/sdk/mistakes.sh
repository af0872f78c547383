#!/usr/bin/env bash
# Each mistake in the header that `quixi new-format` writes must stop the compiler with a sentence that says what it is.
# Usage: mistakes.sh COMPILER SOURCE_FOLDER
set -euo pipefail
compiler=$1 source=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0

errors_after() {
  sed "$1" "$source/hosttools/cli/template/NEW_FORMAT.hpp.in" >"$scratch/format.hpp"
  LC_ALL=C "$compiler" -std=c++20 -fsyntax-only -Wfatal-errors -I"$source/core/include" -I"$source/plugins/sdk/include" \
    -I"$source/plugins" -DQC_PLUGIN_NAME='"mistaken"' -DQC_FORMAT_HEADER="\"$scratch/format.hpp\"" \
    "$source/plugins/kernels/format/code.cpp" 2>&1 | grep 'error:' || true
}

expect() {
  local errors
  errors=$(errors_after "$1")
  if [[ $errors != *"$2"* || $errors == *$'\n'* || (-z $2 && -n $errors) ]]; then
    printf 'after %s, wanted only "%s", but got:\n%s\n' "$1" "$2" "$errors"
    status=1
  fi
}

expect '' ''
expect '/block_bytes/d' 'needs the positive constants block_length and block_bytes'
expect 's/block_length = 32/block_length = 48/' 'block_length must be 16, 32, 64, 128 or 256'
expect 's/block_bytes = 18/block_bytes = 17/' 'the codes do not fit in block_bytes'
expect 's/group_length = 32/group_length = 24/' 'group_length must be at least 16 and divide block_length'
expect '/using Codes/d' 'needs group_length, Codes and Element'
expect '/using Element/d' 'needs group_length, Codes and Element'
expect 's/, 6, 7}/, 6}/' 'a Table must have one value for every code'
expect 's/{-8, -7/{-7, -8/' 'need a Table whose values ascend'
expect 's/Striped<2, 4>/Striped<2, 4, 32>/' 'the codes must fill one run of bytes'
expect 's/Striped<2, 4>/Striped<2, 3>/; s/Table<code_values>/Integer<4>/' 'the codes must fill one run of bytes'
expect 's/Table<code_values>/Integer<16>/' "an Integer's zero must be one of its codes"
expect 's/Table<code_values>/E4M3/' 'a SmallFloat must be as wide as the codes'
expect 's/Table<code_values>/Codebook/' 'a Codebook needs 4-bit codes and float entry'
expect 's/static Scale group/static float group/' 'must return a Scale, ScaleOffset or ScaleZero'
expect 's/static void encode/void encode/' 'encode must be static'
expect 's/^struct Format {/& static constexpr int block_rows = 2;/' 'block_rows must be 1'
exit "$status"
