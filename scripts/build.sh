# shellcheck shell=bash
# Configuring and building with CMake.

# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

need_build_packages() {
  need_packages g++ cmake ninja-build ccache pkg-config \
    libabsl-dev libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc \
    libc-ares-dev libre2-dev libssl-dev zlib1g-dev \
    libhwy-dev librandom123-dev libspdlog-dev libxxhash-dev libyaml-cpp-dev prometheus-cpp-dev
}

need_test_packages() {
  need_build_packages
  need_packages libgtest-dev libgmock-dev openssl python3
}

# One job for each core and each 2 GiB of free memory, within a container's limits.
default_jobs() {
  local cores bytes limit period
  cores=$(nproc)
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
  if read -r limit period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $limit != max ]]; then
    cores=$((limit < cores * period ? (limit + period - 1) / period : cores))
  fi
  if read -r limit 2>/dev/null </sys/fs/cgroup/memory.max && [[ $limit != max ]]; then
    bytes=$((limit < bytes ? limit : bytes))
  fi
  limit=$((bytes >> 31))
  echo $((limit < 1 ? 1 : limit < cores ? limit : cores))
}

JOBS=${CMAKE_BUILD_PARALLEL_LEVEL:-$(default_jobs)}
export CMAKE_BUILD_PARALLEL_LEVEL=$JOBS

# With paths hashed relative to the checkout, all clones and build directories share objects.
export CCACHE_BASEDIR=$ROOT CCACHE_NOHASHDIR=1
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
# CMake's own choice. A wheel build would say g++, which ccache takes for another compiler.
export CXX=${CXX:-c++}

# Prints the path of the first nvcc that can compile C++20, or fails.
find_nvcc() {
  local nvcc
  for nvcc in "${CUDACXX:-}" nvcc "${CUDA_HOME:-}/bin/nvcc" /usr/local/cuda/bin/nvcc; do
    if [[ $("$nvcc" --version 2>/dev/null) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 12)); then
      command -v "$nvcc"
      return
    fi
  done
  return 1
}

# configure PRESET [CMAKE_OPTION...]: $CMAKE_ARGS adds options.
configure() {
  local extra
  read -ra extra <<<"${CMAKE_ARGS:-}"
  cmake -S "$ROOT" --log-level=WARNING --preset "$@" "${extra[@]}" >/dev/null
}

# configure_default [CMAKE_OPTION...]: configures build/, with CUDA if it can.
configure_default() {
  local nvcc
  if [[ ${EMBEDSERVE_CUDA:-} == OFF ]]; then
    say "Building without CUDA, as EMBEDSERVE_CUDA is OFF"
    configure default -DEMBEDSERVE_CUDA=OFF "$@"
  elif nvcc=$(find_nvcc); then
    say "Building with CUDA ($nvcc)"
    configure default -DEMBEDSERVE_CUDA=ON -DCMAKE_CUDA_COMPILER="$nvcc" "$@"
  else
    say "Building without CUDA: found no nvcc of version 12 or later"
    configure default -DEMBEDSERVE_CUDA=OFF "$@"
  fi
}

# configure_sanitized PRESET: asan or tsan.
configure_sanitized() {
  need_test_packages
  need_packages clang-19 libclang-rt-19-dev lld-19 llvm-19
  configure "$1"
  # If the compiler has changed, CMake has started afresh, and without the preset's sanitizers.
  grep -q '^EMBEDSERVE_SANITIZE:STRING=.' "$ROOT/build-$1/CMakeCache.txt" || configure "$1"
}

# build_programs NAME...: builds these programs of build/bin, and what they need.
build_programs() {
  cmake --build "$ROOT/build" --target "${@/#/bin/}" >&2
}
