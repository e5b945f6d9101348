#!/usr/bin/env bash
# Usage: run_on_gpu.sh [PATH_TO_KERNELS_TEST]
# Runs the kernel suite on the first GPU: plainly, then under compute-sanitizer's memcheck and
# racecheck. The program may have been built on another machine; it does not link gRPC.
set -euo pipefail

program=${1:-$(dirname "$0")/../../build/bin/kernels_test}
if [[ ! -x $program ]]; then
  echo "$program is not there: build the target kernels_test, with CUDA" >&2
  exit 1
fi

export EMBEDSERVE_REQUIRE_GPU=1 # No GPU is then a failure, not a skip.
"$program" --gtest_brief=1 --gtest_filter='Gpu/*'

for tool in memcheck racecheck; do
  # The sanitizer would report the allocation that one test means to be refused.
  compute-sanitizer --tool="$tool" --error-exitcode=1 \
    "$program" --gtest_brief=1 --gtest_filter='Gpu/*:-*TooLargeAnAllocation*'
done
