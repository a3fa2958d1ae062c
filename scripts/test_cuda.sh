#!/usr/bin/env bash
# test_cuda.sh BUILD_FOLDER PYTHON: all tests of the GPU back end, with the programs in that folder.
set -euo pipefail
build=$(realpath "$1")
python=$2
export QUENCH=$build/quench
tests=$(dirname "$0")/../tests/cli

pytest() { "$python" -m pytest -q -n auto "$@"; }

# Runs a GoogleTest command in parts, side by side.
in_shards() {
  local count
  count=$(nproc)
  seq 0 $((count - 1)) | GTEST_TOTAL_SHARDS=$count xargs -P "$count" -I % env GTEST_SHARD_INDEX=% "$@"
}

in_shards "$build/quench_cuda_tests" --gtest_brief=1 --gtest_filter='-*OutOfMemory*'
# It needs the GPU to itself.
"$build/quench_cuda_tests" --gtest_brief=1 --gtest_filter='*OutOfMemory*'
QUENCH_TEST_ARCHITECTURES=80,86,89,90 pytest -rs "$tests"/test_cuda_*.py

if ! "$QUENCH" doctor | grep '^cuda:0 .*multiprocessors'; then
  echo "skipped, as there is no GPU: the other suites on the GPU, and compute-sanitizer"
  [[ -z ${QUENCH_REQUIRE_GPU+set} ]]
  exit
fi

# Those that are left out are about the command line itself, or have run above.
QUENCH_TEST_DEVICE=cuda pytest "$tests" --ignore-glob='*/test_cuda_*' --ignore="$tests/test_commands.py"
PYTHONPATH=$build/python QUENCH_TEST_DEVICE=cuda pytest "$tests"/../python/test_{generate,language_models,sequences,tensors}.py

if ! command -v compute-sanitizer >/dev/null; then
  echo "skipped, as it is not on the PATH: compute-sanitizer, of NVIDIA's CUDA toolkit"
  exit
fi
# Some tests make calls that the driver must refuse, and one fills gigabytes.
sanitize() {
  in_shards compute-sanitizer --tool "$1" --report-api-errors no --error-exitcode 1 \
    "$build/quench_cuda_tests" --gtest_brief=1 --gtest_filter="-*OutOfMemory*:*Billion*${2-}"
}
sanitize memcheck

# racecheck finds a hazard in one of cuBLASLt's kernels, and crashes if told to leave those out. So
# these two find no library but NVRTC.
nvrtc=$(LD_DEBUG=files "$QUENCH" doctor 2>&1 | sed -n 's|.*calling init: \(.*\)/libnvrtc\.so.*|\1|p')
QUENCH_CUDA_PATH=$(mktemp -d)
export QUENCH_CUDA_PATH QUENCH_REQUIRE_GPU=1
trap 'rm -r "$QUENCH_CUDA_PATH"' EXIT
ln -s "$nvrtc"/libnvrtc* "$QUENCH_CUDA_PATH"
sanitize racecheck ':*Cudnn*'
sanitize synccheck ':*Cudnn*'
