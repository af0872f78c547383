#!/usr/bin/env bash
# Builds an operation outside the tree. The case is the name of an example, or version1 for the kept sources.
source "$(dirname "$0")/outsider.sh"

if [[ $case == version1 ]]; then
  cp -r "$source/tests/version1/project" project
else
  cp -r "$source/hosttools/examples/operations/$case" project
fi
configure "$CUDA"
expect 0 '' compile
expect 0 ' 0 failed' quixi verify project/build
if [[ $case == version1 ]]; then
  expect 0 'should be 560' project/build/host project/build
else
  expect 0 "unchecked +$case on cpu" quixi verify "$case"
fi
