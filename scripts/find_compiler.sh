#!/bin/sh
# Prints the C++ compiler to use: $CXX if that is set, and otherwise the first that is new enough.
set -eu

if [ -n "${CXX:-}" ]; then
  echo "$CXX"
  exit
fi

for compiler in c++ g++ g++-12 clang++; do
  if printf '#if __GNUC__ < 12 && __clang_major__ < 14\n#error\n#endif\n' |
    "$compiler" -E -x c++ - >/dev/null 2>&1; then
    echo "$compiler"
    exit
  fi
done
exit 1
