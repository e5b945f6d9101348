#!/usr/bin/env bash
# Usage: lint.sh [PATH...]
# Runs every linter that has a file to check, over the whole tree by default. Any finding fails.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"

lint_format() {
  need_packages clang-format-19
  clang-format-19 --dry-run --Werror "$@"
}

lint_tidy() {
  need_test_packages
  need_packages python3-dev
  # From this version on it passes over system headers, which makes it several times as fast.
  need_conda_env tidy-22 clang-tools=22 clang-22
  need_venv python
  mkdir -p build-lint
  exec 9>build-lint/lock
  flock 9
  configure lint -DEMBEDSERVE_PYTHON=ON -DPython_EXECUTABLE="$CACHE/python/bin/python"
  ninja -C build-lint -t targets all | grep -oP '^[^/].*\.pb\.h(?=:)' |
    xargs ninja -C build-lint --quiet >/dev/null
  flock --unlock 9
  python3 scripts/tidy.py --tools="$CACHE/tidy-22/bin" --build=build-lint --cache="$CACHE/tidy" \
    --jobs="$JOBS" "$@"
}

lint_proto() {
  need_tool buf
  buf lint proto
}

lint_shell() {
  need_packages shellcheck
  shellcheck --external-sources "$@"
}

lint_python() {
  need_venv lint
  "$CACHE/lint/bin/ruff" check --quiet "$@"
  "$CACHE/lint/bin/ruff" format --quiet --diff "$@"
}

lint_types() {
  need_venv lint
  need_venv python
  "$CACHE/lint/bin/mypy" --python-executable="$CACHE/python/bin/python" \
    --cache-dir="$CACHE/mypy" --no-error-summary "$@"
}

# check LINTER PATTERN: runs lint_LINTER on the files that match, and goes on if it fails.
check() {
  local matching
  mapfile -t matching < <(printf '%s\n' "${files[@]}" | grep -P "$2")
  ((${#matching[@]})) || return 0
  say "Linting: $1 (${#matching[@]} files)"
  "lint_$1" "${matching[@]}" &
  wait $! || failed+=("$1") # A job of its own, because `lint || ...` would turn off set -e in it.
}

need_packages git
paths=()
for path in "${@:-$ROOT}"; do paths+=("$(realpath --canonicalize-existing "$path")"); done
cd "$ROOT"
files=()
while read -r file; do
  if [[ -f $file ]]; then files+=("$file"); fi
done < <(git ls-files --cached --others --exclude-standard -- "${paths[@]}")
((${#files[@]})) || die "git lists no file under ${paths[*]}"

failed=()
check format '\.(cc|h|cu|cuh)$'
check proto '\.proto$'
check shell '\.sh$|^dev$|^\.ci/run$'
check python '\.pyi?$'
check types '^(?!tests/).*\.py$'
check tidy '\.(cc|h|cu|cuh)$'
((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
say "Lint is clean"
