# Building the folder "project" against the installed package, as an outsider would. CUDA and ARCHITECTURES say
# what to build for.
# shellcheck shell=bash
source "$(dirname "$0")/common.sh"

install_and_move
export PATH=$prefix/bin:$PATH QUIXICORE_PLUGIN_PATH=$scratch/project/build
# So that the compiler's cache serves every scratch folder.
export CCACHE_BASEDIR=$scratch CCACHE_NOHASHDIR=1

configure() {
  "$CMAKE" -S project -B project/build -DCMAKE_PREFIX_PATH="$prefix" -DQUIXICORE_CUDA="$1" \
    -DQUIXICORE_CUDA_ARCHITECTURES="${ARCHITECTURES//,/;}" -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror" >/dev/null
}

compile() { "$CMAKE" --build project/build --parallel 2 2>&1; }

# expect STATUS PATTERN COMMAND...
expect() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" ]] && grep -qE -e "$2" <<<"$output" && return
  printf '%s\nwanted status %s and /%s/ from "%s", but got status %s\n' "$output" "$1" "$2" "${*:3}" "$status"
  exit 1
}
