#!/bin/sh
# Installs the system packages that the named groups need and this machine lacks.
# Usage: install.sh [build] [tests] [benchmarks] [python] [clang] [browser] [arm]
set -eu
cd "$(dirname "$0")/.."

# Missing packages, by their Debian names. CMake can download the libraries, but not the tools.
tools=""
libraries=""
compiler=$(scripts/find_compiler.sh || true)

has() { command -v "$1" >/dev/null 2>&1; }

# need_tool PACKAGE COMMAND
need_tool() { has "$2" || tools="$tools $1"; }

# need_library PACKAGE HEADER NAME, where NAME is the one in cmake/dependencies.cmake.
need_library() {
  [ -d "build/_deps/$3-src" ] && return
  # The compiler may be several words, as in "ccache g++".
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$2" |
    ${compiler:-false} -E -x c++ - >/dev/null 2>&1 || libraries="$libraries $1"
}

need_group() {
  case $1 in
    build)
      [ -n "$compiler" ] || tools="$tools g++"
      need_tool cmake cmake
      need_tool ninja-build ninja
      need_library libcli11-dev CLI/CLI.hpp cli11
      need_library libfmt-dev fmt/core.h fmt
      need_library libhwy-dev hwy/highway.h highway
      need_library libprotozero-dev protozero/pbf_reader.hpp protozero
      need_library libxxhash-dev xxhash.h xxhash
      need_library libzip-dev zipconf.h libzip
      need_library nlohmann-json3-dev nlohmann/json.hpp nlohmann_json
      need_library zlib1g-dev zlib.h zlib
      ;;
    tests)
      need_tool pkg-config pkg-config
      need_library libgtest-dev gtest/gtest.h googletest
      need_library libgmock-dev gmock/gmock.h googletest
      ;;
    benchmarks) need_library libbenchmark-dev benchmark/benchmark.h benchmark ;;
    python)
      python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
        2>/dev/null || tools="$tools python3 python3-dev python3-venv"
      ;;
    clang)
      need_tool clang clang++
      # Debian keeps the sanitizers and libFuzzer apart.
      has clang++ || libraries="$libraries libclang-rt-dev"
      ;;
    browser) has google-chrome || need_tool chromium chromium ;;
    arm)
      need_tool g++-aarch64-linux-gnu aarch64-linux-gnu-g++
      need_tool qemu-user qemu-aarch64
      ;;
    *) echo "error: install.sh knows no group \"$1\"" >&2 && exit 2 ;;
  esac
}

apt_get() {
  # The lock is often held for a while on a machine that has just started.
  $sudo env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y -o DPkg::Lock::Timeout=300 "$@" </dev/null >&2
}

# The version that apt would install, if it has one.
candidate() { LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9]\)/\1/p'; }

install_with_apt() {
  echo "Installing$tools$libraries" >&2
  # One unreachable third-party source fails the update, yet leaves the others usable.
  apt_get update || true
  # CMake and pip download over HTTPS.
  packages="ca-certificates$tools"
  if [ -z "$compiler" ]; then
    packages="$packages ccache"
    # Ubuntu 22.04's default compiler is too old.
    if dpkg --compare-versions "$(candidate g++)" lt-nl 4:12; then packages="$packages g++-12"; fi
  fi
  for package in $libraries; do
    if [ -n "$(candidate "$package")" ]; then packages="$packages $package"; fi
  done
  # shellcheck disable=SC2086
  apt_get install --no-install-recommends $packages
}

for group in "$@"; do need_group "$group"; done
[ -n "$tools$libraries" ] || exit 0

sudo=""
[ "$(id -u)" -eq 0 ] || sudo=sudo
if has apt-get && { [ -z "$sudo" ] || { has sudo && { sudo -n true 2>/dev/null || sudo -v; }; }; }; then
  install_with_apt
elif [ -n "$tools" ]; then
  cat >&2 <<EOF
error: packages are missing, and installing them takes apt-get and root or sudo
       install these, or what this system calls them:$tools$libraries
       quench needs g++ 12 or clang 14, CMake 3.22 and Python 3.10, or later ones
EOF
  exit 1
else
  echo "note: CMake will download these libraries, which are not installed:$libraries" >&2
fi
