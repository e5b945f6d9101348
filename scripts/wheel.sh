#!/usr/bin/env bash
# Usage: wheel.sh [DIRECTORY]
# Builds the Python package with the server and their libraries inside, by default into dist/.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

need_build_packages
need_packages python3-dev
use_python
if [[ ${EMBEDSERVE_CUDA:-} != OFF ]] && CUDACXX=$(find_nvcc); then
  export CUDACXX CMAKE_ARGS="-DEMBEDSERVE_CUDA=ON ${CMAKE_ARGS:-}"
else
  export CMAKE_ARGS="-DEMBEDSERVE_CUDA=OFF ${CMAKE_ARGS:-}"
fi

plain=$(mktemp -d)
trap 'rm -rf "$plain"' EXIT
# Without isolation nanobind's headers are where ./dev test found them, so ccache has every object.
python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir="$plain" "$ROOT"
auditwheel repair --wheel-dir="${1:-$ROOT/dist}" "$plain"/*.whl 2>"$plain/log" || die "$(<"$plain/log")"
tail -n 1 "$plain/log" >&2
