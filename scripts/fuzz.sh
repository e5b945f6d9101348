#!/usr/bin/env bash
# Usage: fuzz.sh [SECONDS [NAME...]]
# Runs each fuzzer in turn, from its seeds, its past findings and what earlier runs have kept.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/build.sh"
cd "$ROOT"
seconds=${1:-600}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "give the seconds for each fuzzer first, not '$seconds'"
names=("${@:2}")
((${#names[@]})) || mapfile -t names < <(basename --suffix=_fuzzer.cc tests/fuzz/*_fuzzer.cc)

configure_sanitized asan
programs=("${names[@]/%/_fuzzer}")
cmake --build --preset asan --target "${programs[@]}"
for name in "${names[@]}"; do
  say "Fuzzing $name for $seconds s"
  folder=build-asan/fuzz/$name
  mkdir -p "$folder/corpus"
  if [[ -d tests/fuzz/findings/$name ]]; then cp "tests/fuzz/findings/$name"/* "$folder/corpus"; fi
  UBSAN_OPTIONS=print_stacktrace=1 "build-asan/bin/${name}_fuzzer" -max_total_time="$seconds" \
    -max_len=16384 -timeout=60 -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix="$folder/" \
    "$folder/corpus"
done
