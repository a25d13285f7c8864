#!/usr/bin/env bash
# Usage: scripts/bundle.sh DIR [PROGRAM...]
#
# Copies built programs (all, unless some are named) to DIR/bin, and the modules and the
# libraries they need to DIR/lib, so that they run on a newer distribution. That system supplies
# the C and C++ runtimes, libcurl, OpenSSL, CUDA and, for RDMA, libibverbs.
# SAILFIN_BUILD_DIR=DIR points the tests at it.
set -euo pipefail
shopt -s nullglob

die() {
  echo "bundle.sh: $*" >&2
  exit 1
}

is_supplied_by_system() {
  case $1 in
    ld-linux* | libc.so* | libm.so* | libdl.so* | librt.so* | libpthread.so*) ;;
    libstdc++.so* | libgcc_s.so* | libcurl.so* | libssl.so* | libcrypto.so*) ;;
    # ZeroMQ needs Kerberos, and a second copy would replace the one that libcurl brings.
    libgssapi_krb5.so*) ;;
    libcuda.so* | libcudart.so* | libcublas* | libnccl.so* | libnvidia*) ;;
    *) return 1 ;;
  esac
}

copy_with_libraries() {
  local source=$1 target=$2 name path needed
  strip --strip-unneeded -o "$target" "$source"
  needed=$(patchelf --print-needed "$source")
  for name in $needed; do
    if is_supplied_by_system "$name" || [[ -v copied[$name] ]]; then continue; fi
    copied[$name]=1
    path=$(ldd "$source" | awk -v name="$name" '$1 == name { print $3 }')
    [[ -f $path ]] || die "$source needs $name, which is not installed"
    copy_with_libraries "$path" "$bundle/lib/$name"
    # A program's run path does not reach the libraries that its libraries need.
    patchelf --set-rpath '$ORIGIN' "$bundle/lib/$name"
  done
}

(($# > 0)) || die "usage: scripts/bundle.sh DIR [PROGRAM...]"
command -v patchelf >/dev/null || die "patchelf is missing; run scripts/install_packages.sh test"
build=${SAILFIN_BUILD_DIR:-$(dirname "$0")/../build}
bundle=$1
shift
[[ ! $bundle -ef $build ]] || die "$bundle is the build folder; name another"

programs=("${@/#/$build/bin/}")
(($# > 0)) || programs=("$build"/bin/*)
((${#programs[@]} > 0)) || die "$build/bin is empty; run make build"

declare -A copied
mkdir -p "$bundle/bin" "$bundle/lib"
for program in "${programs[@]}"; do
  [[ -f $program ]] || die "$program has not been built"
  copy_with_libraries "$program" "$bundle/bin/${program##*/}"
done
for module in "$build"/lib/*.so; do
  copy_with_libraries "$module" "$bundle/lib/${module##*/}"
done
plugin=$("$(dirname "$0")/ucx_plugin.sh" "$build")
[[ -z $plugin ]] || install -D -t "$bundle/lib/ucx" "$plugin"
du -sh "$bundle"
