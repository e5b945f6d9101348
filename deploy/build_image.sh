#!/usr/bin/env bash
# Usage: build_image.sh DIRECTORY
# The Dockerfile's build stage. Leaves the programs in DIRECTORY/bin and every library that they
# need, glibc aside, in DIRECTORY/lib. It builds on conda-forge's packages because the gRPC of
# Debian and Ubuntu has known denial-of-service faults.
set -euo pipefail
# shellcheck source=scripts/build.sh
source "$(dirname "$0")/../scripts/build.sh"

image=$(realpath --canonicalize-missing "${1:?usage: build_image.sh DIRECTORY}")
build=$ROOT/build-image
prefix=$CACHE/image

need_packages binutils cmake ninja-build ccache pkg-config librandom123-dev
# CUDA 12 rather than 13, because it runs on older drivers too.
need_conda_env image gcc=14 gxx=14 sysroot_linux-64=2.28 cuda-nvcc=12 \
  libgrpc=1 libhwy=1 prometheus-cpp=1 spdlog=1 xxhash=0.8 yaml-cpp=0.8 zlib=1 patchelf

# conda-forge lacks Random123. The link keeps the rest of /usr/include out of this build.
ln -sfn /usr/include/Random123 "$prefix/include/Random123"

export PATH=$prefix/bin:$PATH CC=$prefix/bin/gcc CXX=$prefix/bin/g++
export CUDACXX=$prefix/bin/nvcc CUDAHOSTCXX=$prefix/bin/g++
unset LIBRARY_PATH CPATH
configure default -B "$build" -DEMBEDSERVE_CUDA=ON -DEMBEDSERVE_TESTS=OFF \
  -DCMAKE_PREFIX_PATH="$prefix"
cmake --build "$build" --target bin/embedserve bin/embedctl

mkdir -p "$image/bin" "$image/lib"
for name in embedserve embedctl; do
  install --strip "$build/bin/$name" "$image/bin"
  # shellcheck disable=SC2016 # $ORIGIN is the loader's.
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$image/bin/$name"
  ldd "$build/bin/$name" | awk -v prefix="$prefix/" 'index($3, prefix) == 1 { print $3 }' |
    xargs --delimiter='\n' install --mode=644 --target-directory="$image/lib"
done
chmod -R a+rX "$image"
say "Staged $(du -sh "$image")"
