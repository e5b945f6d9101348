#!/usr/bin/env bash
# Checks the Python package as users get it: from the wheel that wheel.sh builds and from a
# git URL (the last commit), each in a new environment outside the checkout.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
need_packages git
"$ROOT/scripts/wheel.sh" "$scratch/dist"
cd "$scratch"
unset PYTHONPATH

# check REQUIREMENT
check() {
  local order python=$scratch/environment/bin/python
  python3 -m venv --clear environment
  # pip clones into TMPDIR, and this base directory lets that clone use the checkout's objects.
  TMPDIR=$scratch CCACHE_BASEDIR=$scratch "$python" -m pip install --quiet --no-compile "$1"
  "$python" "$ROOT/tests/python/import_order.py" embedserve
  # PyTorch is too large to install again, so it is borrowed, with grpcio.
  echo "$CACHE"/python/lib/python*/site-packages >"$(echo environment/lib/python*/site-packages)/more.pth"
  for order in "embedserve torch grpc" "grpc torch embedserve"; do
    # shellcheck disable=SC2086 # Each word is an argument.
    "$python" "$ROOT/tests/python/import_order.py" $order
  done
  say "Passed: $1"
}

check "$scratch"/dist/*.whl
check "git+file://$ROOT"
