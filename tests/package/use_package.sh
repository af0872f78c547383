#!/usr/bin/env bash
# Builds and runs the example hosts as an outsider would.
# The case is cmake, pkg-config or build-tree.
source "$(dirname "$0")/common.sh"

if [[ $case == pkg-config ]] && ! command -v pkg-config > /dev/null; then
  echo "SKIPPED: pkg-config is not installed"
  exit 77
fi

cp -r "$source/hosttools/examples" examples
cp "$source/tests/package/checkpoint_host.c" examples
cat >>examples/CMakeLists.txt <<'END'
add_executable(checkpoint_host checkpoint_host.c)
target_link_libraries(checkpoint_host PRIVATE QuixiCore::checkpoint)
END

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

# PACKAGE SOURCE PROGRAM COMPILER...
build_with_pkg_config() {
  local flags=()
  eval "flags=($(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs "$1"))"
  "${@:4}" -Wall -Wextra -Werror -pedantic "$2" "${flags[@]}" -o "out/$3"
}

run_host() {
  loaded=$(ldd "$1" | sed -n 's/.*libquixicore\.[^ ]* => \(.*\) (0x.*/\1/p')
  if [[ ! $loaded -ef $prefix/lib/libquixicore.so ]]; then
    echo "$1 loads '$loaded', which is not the library in $prefix"
    exit 1
  fi
  "$@"
}

if [[ $case == pkg-config ]]; then
  mkdir out
  build_with_pkg_config quixicore examples/multiply.c multiply_c "$CC" -std=c11
  build_with_pkg_config quixicore examples/multiply.cpp multiply_cpp "$CXX" -std=c++20
  build_with_pkg_config quixicore-checkpoint examples/checkpoint_host.c checkpoint_host "$CC" -std=c11
  build_with_pkg_config quixicore-checkpoint examples/load_weights.cpp load_weights "$CXX" -std=c++20
else
  build_with_cmake out
  # A C host needs no other compiler and no other package.
  CXX=false CUDACXX=false build_with_cmake c_only -DWITH_CXX=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_{TBB,CUDAToolkit,Boost,yaml-cpp}=ON
  run_host c_only/multiply_c
fi
run_host out/multiply_c
run_host out/multiply_cpp

# q4_0 holds both rows exactly, and their sums are 2 and -5.
python3 - <<'END'
import json, struct
header = json.dumps({"layer.weight": {"dtype": "F32", "shape": [2, 32], "data_offsets": [0, 256]}}).encode()
rows = struct.pack("<3f116x3f116x", -8, 3, 7, 1, -8, 2)
open("dense.safetensors", "wb").write(struct.pack("<Q", len(header)) + header + rows)
END
"$prefix/bin/quixi" quantize dense.safetensors packed.safetensors --format q4_0 --device cpu
for host in checkpoint_host load_weights; do
  run_host "out/$host" packed.safetensors layer.weight >sums
  diff sums <(printf '2\n-5\n')
done
out/load_weights packed.safetensors | grep -x 'layer.weight q4_0 2 32'
if out/load_weights packed.safetensors layer.weights 2>error; then exit 1; fi
grep 'did you mean "layer.weight"' error
