#!/usr/bin/env bash
# Usage: demo.sh [RATINGS_CSV]
# Runs the built demo against a private server, which ends with it.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

scratch=$(mktemp -d)
: >"$scratch/log"
"$ROOT/build/bin/embedserve" --listen=127.0.0.1:0 --data_dir="$scratch/data" \
  --devices="${EMBEDSERVE_DEVICES:-auto}" 2>>"$scratch/log" &
server=$!
trap 'kill "$server" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

until [[ $(<"$scratch/log") =~ listening\ on\ (127\.0\.0\.1:[0-9]+) ]]; do
  if ! kill -0 "$server" 2>/dev/null || ((SECONDS > 120)); then
    cat "$scratch/log" >&2
    die "the server did not start"
  fi
  sleep 0.1
done
cat "$scratch/log" >&2
"$ROOT/build/bin/embedserve_demo" --server="${BASH_REMATCH[1]}" "$@"
