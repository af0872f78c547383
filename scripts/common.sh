# What the scripts share. They run from any directory, and keep standard output for results.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=${QUIXICORE_BUILD_DIR:-$root/build}

# A package, or PROGRAM:PACKAGE where the program will do however it was installed.
build_needs=(cc:gcc c++:g++ cmake:cmake ninja:ninja-build libboost-dev libboost-program-options-dev
  libfmt-dev libtbb-dev libyaml-cpp-dev nlohmann-json3-dev rapidjson-dev)
test_needs=(doctest-dev libboost-context-dev pkg-config:pkg-config python3:python3)

say() { echo "${0##*/}: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the calling script if that was asked for.
offer_help() {
  if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    exit 0
  fi
}

install_missing() {
  local need missing=() as_root=()
  for need in "$@"; do
    if [[ $need == *:* ]] && have "${need%%:*}"; then continue; fi
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "${need#*:}" 2>/dev/null) == installed ]]; then continue; fi
    missing+=("${need#*:}")
  done
  ((${#missing[@]} > 0)) || return 0
  if ! have apt-get; then
    say "this is not Debian or Ubuntu, so install the equivalents of these if they are missing: ${missing[*]}"
    return 0
  fi
  if ((EUID != 0)); then
    have sudo || fail "there is no sudo; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  # One unreachable third-party source fails the update, and need not stop the install.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >&2
}

# The compute capabilities, such as 90, of the GPUs that the kernels support. One a line.
local_gpus() {
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    tr -d '. ' | awk '/^[0-9]+$/ && $1 >= 80' | sort -un
}

built_with_cuda() { [[ -e $build_dir/lib/quixicore/libqc_cuda.so ]]; }

# Says so when only the CPU kernels can run.
report_device() {
  if [[ -z $(local_gpus) ]]; then
    say "no NVIDIA GPU (Ampere or later) was found: using the CPU kernels"
  elif ! built_with_cuda; then
    say "built without CUDA, which needs the toolkit 12.3 or later: using the CPU kernels"
  fi
}

# One for each core, while each has 2 GiB for the compiler.
job_count() {
  local cores by_memory
  cores=$(nproc)
  by_memory=$(awk '/^MemAvailable:/ { print int($2 / 2097152) + 1 }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((by_memory < cores ? by_memory : cores))}"
}

configure() {
  local name options=(-S "$root" -B "$build_dir" --log-level=WARNING)
  [[ -e $build_dir/CMakeCache.txt ]] || options+=(-G Ninja)
  for name in QUIXICORE_CUDA QUIXICORE_CUDA_ARCHITECTURES QUIXICORE_CUDA_FORMATS QUIXICORE_WERROR QUIXICORE_TORCH_PYTHON; do
    [[ -z ${!name:-} ]] || options+=("-D$name=${!name}")
  done
  cmake "${options[@]}" "$@" >&2
}

# The named targets, or all.
compile() { cmake --build "$build_dir" --parallel "$(job_count)" --target "${@:-all}" >&2; }

set_up_and_build() {
  install_missing "${build_needs[@]}" "${test_needs[@]}"
  configure
  compile "$@"
}
