#!/usr/bin/env bash
# Builds and runs the example hosts as an outsider would.
# The case is cmake, pkg-config or build-tree.
source "$(dirname "$0")/common.sh"

if [[ $case == pkg-config ]] && ! command -v pkg-config > /dev/null; then
  echo "SKIPPED: pkg-config is not installed"
  exit 77
fi

cp -r "$source/hosttools/examples" examples

if [[ $case == build-tree ]]; then
  prefix=$build
else
  install_and_move
  if grep -rIlF -e "$source/" -e "$build/" -e "$scratch/installed" moved; then
    echo "these installed files name a path that a user will not have"
    exit 1
  fi
fi

build_with_cmake() {
  "$CMAKE" -S examples -B "$1" -DCMAKE_PREFIX_PATH="$prefix" --no-warn-unused-cli "${@:2}"
  "$CMAKE" --build "$1"
}

run_host() {
  loaded=$(ldd "$1" | sed -n 's/.*libquixicore[^ ]* => \(.*\) (0x.*/\1/p')
  if [[ ! $loaded -ef $prefix/lib/libquixicore.so ]]; then
    echo "$1 loads '$loaded', which is not the library in $prefix"
    exit 1
  fi
  "$1"
}

if [[ $case == pkg-config ]]; then
  flags=()
  eval "flags=($(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs quixicore))"
  mkdir out
  "$CC" -std=c11 -Wall -Wextra -Werror -pedantic examples/multiply.c "${flags[@]}" -o out/multiply_c
  "$CXX" -std=c++20 -Wall -Wextra -Werror -pedantic examples/multiply.cpp "${flags[@]}" -o out/multiply_cpp
else
  build_with_cmake out
  # A C host needs no other compiler and no other package.
  CXX=false CUDACXX=false build_with_cmake c_only -DWITH_CXX=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_{TBB,CUDAToolkit,Boost,yaml-cpp}=ON
  run_host c_only/multiply_c
fi
run_host out/multiply_c
run_host out/multiply_cpp
