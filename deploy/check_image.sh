#!/usr/bin/env bash
# Usage: check_image.sh DIRECTORY
# Tests what build_image.sh staged in DIRECTORY, without a Docker engine. It takes the user and the
# commands from the Dockerfile, and runs them in a network namespace that has only loopback.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/../scripts/setup.sh"

# instruction PATTERN: what follows PATTERN at the start of a line of the Dockerfile.
instruction() { sed -n "s/^ *$1 //p" "$ROOT/deploy/Dockerfile"; }

check_libraries() {
  local glibc='^(linux-vdso|.*/ld-linux.*|lib(c|dl|m|pthread|resolv|rt))\.so' name path
  ldd "$1" | while read -r name _ path _; do
    [[ $name =~ $glibc || $path == "$image"/* ]] || die "$1 needs $name, which the image lacks"
  done
}

check_entrypoint() {
  local entrypoint healthcheck
  mapfile -t entrypoint < <(instruction ENTRYPOINT | jq -r '.[]')
  mapfile -t healthcheck < <(instruction CMD | jq -r '.[]')
  local as_user=(setpriv --reuid="$uid" --regid="$uid" --clear-groups env -i PATH="$image/bin")
  data=$(mktemp -d)
  chown "$uid" "$data"
  ! "${as_user[@]}" "${healthcheck[@]}" 2>/dev/null || die "the health check passes with no server"

  "${as_user[@]}" "${entrypoint[@]/%=\/data/=$data}" &
  server=$!
  trap 'kill -KILL "$server" 2>/dev/null || true; rm -rf "$data"' EXIT
  SECONDS=0
  until "${as_user[@]}" "${healthcheck[@]}" 2>/dev/null; do
    ((SECONDS < 30)) || die "the health check does not pass"
    sleep 0.2
  done
  [[ $(stat -c %a "$data/token") == 600 ]] || die "the token's file is not private"
  ! "${as_user[@]}" embedctl tables || die "the server answers without the token"
  "${as_user[@]}" EMBEDSERVE_TOKEN="$(<"$data/token")" embedctl tables
  kill -TERM "$server"
  wait "$server"
}

image=$(realpath "${1:?usage: check_image.sh DIRECTORY}")
if [[ ${2:-} != --in-namespace ]]; then
  need_packages iproute2 jq python3
  need_tool grpcurl
  as_root unshare --net env PATH="$PATH:/usr/sbin" "$0" "$image" --in-namespace
  exit
fi

[[ $(ip -oneline link show up) == '' ]] || die "this network namespace is not a new one"
ip link set lo up
uid=$(instruction USER | cut -d: -f1)
((uid != 0)) || die "the image runs as root"
for program in "$image"/bin/*; do check_libraries "$program"; done
check_entrypoint
EMBEDSERVE_BUILD=$image python3 "$ROOT/tests/end_to_end/smoke_test.py" --uid="$uid"
