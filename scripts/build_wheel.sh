#!/usr/bin/env bash
# Usage: scripts/build_wheel.sh BUILD_DIR OUT_DIR [AUDITWHEEL_FLAG...]
#
# Packs a finished build into a wheel that holds every shared library that it needs, but for the C
# and C++ runtimes, NVIDIA's and those of RDMA cards. `make wheel` runs this.
set -euo pipefail

if (($# < 2)); then
  echo "usage: scripts/build_wheel.sh BUILD_DIR OUT_DIR [AUDITWHEEL_FLAG...]" >&2
  exit 2
fi
build=$1
out=$2
shift 2
root=$(realpath "$(dirname "$0")/..")
tools=${XDG_CACHE_HOME:-$HOME/.cache}/sailfin/wheel-tools
"$root/scripts/make_venv.sh" "$tools" "$root/requirements-wheel.txt"
export PATH=$tools/bin:$PATH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
package=$scratch/sailfin
cp -r "$root/python/sailfin" "$package"
cmake --install "$build" --prefix "$package" --component runtime --strip >/dev/null
"$root/scripts/collect_licenses.sh" "$package/share/licenses/sailfin" "$package"/{bin,lib}/*
plugin=$("$root/scripts/ucx_plugin.sh" "$build")
if [[ -n $plugin ]]; then
  # auditwheel names a library as its real file is named.
  install -D -t "$package/lib/ucx" "$(realpath "$plugin")"
  # The copy that Gloo gets would drive no card. The system's libmlx5 brings the system's own.
  patchelf --remove-needed libibverbs.so.1 "$package"/lib/ucx/*
fi

pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$scratch" "$root" \
  --config-settings wheel.cmake=false --config-settings wheel.platlib=true \
  --config-settings wheel.packages="$package" --config-settings build-dir="$scratch/build"
auditwheel repair --lib-sdir /lib --exclude 'libcublas*' --exclude 'libmlx5*' \
  --wheel-dir "$out" "$@" "$scratch"/*.whl 2>"$scratch/log" || {
  cat "$scratch/log" >&2
  exit 1
}
tail -n 1 "$scratch/log"
