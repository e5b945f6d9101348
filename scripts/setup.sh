# shellcheck shell=bash
# Functions that install what is missing and do nothing otherwise. System packages come from apt;
# all else goes under $CACHE, which is safe to delete.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/embedserve

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "this needs root, and sudo is not installed: $*"
  fi
}

# need_packages NAME...: Debian packages.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "There is no apt here; assuming that the equivalents of these are installed: $*"
    return
  fi
  local name missing=()
  for name; do
    # shellcheck disable=SC2016 # The ${...} is dpkg-query's own.
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
      missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  as_root apt-get update -qq >&2 || say "apt-get update failed; trying the lists at hand"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# provide DIRECTORY RECIPE COMMAND...: runs COMMAND to fill DIRECTORY, unless it has already done so
# for the same RECIPE.
provide() (
  local directory=$1 recipe=$2
  shift 2
  mkdir -p "$CACHE" && exec 9>"$directory.lock" && flock 9 || return
  [[ -f $directory/.recipe && $(<"$directory/.recipe") == "$recipe" ]] && return
  say "Setting up $directory"
  rm -f "$directory/.recipe" && "$@" >&2 && echo "$recipe" >"$directory/.recipe"
)

# Keeps what it can of an existing environment, since PyTorch is several gigabytes.
create_venv() {
  if [[ ! -x $1/bin/pip || $("$1/bin/python" --version) != "$(python3 --version)" ]]; then
    python3 -m venv --clear "$1" || return
  fi
  "$1/bin/python" -m pip install --quiet --no-compile --requirement "$2"
}

# need_venv NAME: the virtual environment $CACHE/NAME, with scripts/requirements/NAME.txt.
need_venv() {
  local requirements=$ROOT/scripts/requirements/$1.txt
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv ca-certificates || return
  provide "$CACHE/$1" "$(python3 --version && cat "$requirements")" \
    create_venv "$CACHE/$1" "$requirements"
}

# Activates the environment in which the project's Python code runs.
use_python() {
  need_venv python
  export VIRTUAL_ENV=$CACHE/python PATH=$CACHE/python/bin:$PATH
}

# Prefers the user's own conda client, which knows their mirrors and proxies.
create_conda_env() {
  local client
  rm -rf "$1"
  for client in micromamba mamba conda; do
    if command -v "$client" >/dev/null; then
      "$client" create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
      return
    fi
  done
  need_venv rattler && "$CACHE/rattler/bin/python" "$ROOT/scripts/create_conda_env.py" "$@"
}

# need_conda_env NAME SPEC...: the environment $CACHE/NAME, with these packages from conda-forge.
need_conda_env() {
  provide "$CACHE/$1" "${*:2}" create_conda_env "$CACHE/$1" "${@:2}"
}

# need_tool NAME: puts a program that Debian lacks on PATH, from conda-forge.
need_tool() {
  command -v "$1" >/dev/null && return
  need_conda_env "$1" "$1=1" && PATH=$PATH:$CACHE/$1/bin
}

unpack_package() (
  rm -rf "$1" && mkdir "$1" && cd "$1" || return
  as_root apt-get update -qq || say "apt-get update failed; trying the lists at hand"
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$2" && dpkg-deb --extract ./*.deb .
)

# Puts Helm, Kubernetes's control plane and Docker Compose on PATH, for the tests of deploy/.
need_deploy_tools() {
  need_conda_env deploy kubernetes-server=1 kubernetes-helm=4 docker-compose=5 &&
    PATH=$CACHE/deploy/bin:$PATH
}

# Puts Debian's etcd on PATH. It is only unpacked, since installing it would start a system service.
need_etcd() {
  command -v etcd >/dev/null && return
  provide "$CACHE/etcd" etcd-server unpack_package "$CACHE/etcd" etcd-server &&
    PATH=$PATH:$CACHE/etcd/usr/bin
}

# Debian 12 has it in the server's package.
unpack_promtool() { unpack_package "$1" promtool 2>/dev/null || unpack_package "$1" prometheus; }

need_promtool() {
  command -v promtool >/dev/null && return
  provide "$CACHE/promtool" promtool unpack_promtool "$CACHE/promtool" &&
    PATH=$PATH:$CACHE/promtool/usr/bin
}
