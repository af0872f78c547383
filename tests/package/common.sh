# What the tests of the installed package share. They are run as SCRIPT CASE SOURCE_FOLDER BUILD_FOLDER, with
# CMAKE, CC and CXX set, and work in a scratch folder.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
case=$1 source=$2 build=$3
unset QUIXICORE_PLUGIN_PATH LD_LIBRARY_PATH DESTDIR

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

install_and_move() {
  prefix=$scratch/moved
  "$CMAKE" --install "$build" --prefix "$scratch/installed" >/dev/null
  mv installed moved
}
