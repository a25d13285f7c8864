#!/usr/bin/env bash
# Usage: scripts/find_nvcc.sh AUTO|ON|OFF CACHE_DIR
#
# Prints the path of the nvcc to build with, or nothing for a build without CUDA. A machine that has
# no recent toolkit gets one from NVIDIA's wheels: always for ON, and for AUTO if it has a driver.
set -euo pipefail

readonly toolkit_version=13.0.2
readonly oldest_driver=580
readonly wheels=(
  nvidia-cublas==13.1.0.3
  nvidia-cuda-cccl==13.0.85
  nvidia-cuda-crt==13.0.88
  nvidia-cuda-culibos==13.0.85
  nvidia-cuda-nvcc==13.0.88
  nvidia-cuda-runtime==13.0.96
  nvidia-nvvm==13.0.88
)

# The distributions' own toolkits are older than 12.4, and fail on C++20 or on GCC 13.
is_recent_nvcc() {
  [[ $("$1" --version 2>/dev/null) =~ release\ ([0-9]+)\.([0-9]+) ]] &&
    ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] >= 1204))
}

has_usable_driver() {
  local version
  version=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 1
  version=${version%%.*}
  ((version < oldest_driver)) || return 0
  echo "Building for the CPU only: there is no recent CUDA toolkit, and driver $version is too" \
    "old for CUDA $toolkit_version. Install driver $oldest_driver or newer to use the GPU." >&2
  return 1
}

fetch_toolkit() {
  local toolkit=$1 library
  "$(dirname "$0")/install_packages.sh" pip
  echo "Fetching CUDA $toolkit_version into $toolkit" >&2
  mkdir -p "$(dirname "$toolkit")"
  scratch=$(mktemp -d "$toolkit.partial-XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  "${PYTHON:-python3}" -m pip install --no-deps --only-binary :all: --target "$scratch" \
    "${wheels[@]}" >&2

  # Wheels cannot hold the links that nvcc, CMake and the linker look for.
  local unpacked=$scratch/nvidia/cu13
  ln -s lib "$unpacked/lib64"
  for library in "$unpacked"/lib/*.so.*; do
    ln -sf "${library##*/}" "${library%.so.*}.so"
  done
  mv -T "$unpacked" "$toolkit"
}

if (($# != 2)) || [[ ! $1 =~ ^(AUTO|ON|OFF)$ ]]; then
  echo "usage: scripts/find_nvcc.sh AUTO|ON|OFF CACHE_DIR" >&2
  exit 2
fi
mode=$1
fetched=$2/cuda-$toolkit_version
[[ $mode != OFF ]] || exit 0

if [[ -n ${CUDACXX:-} ]]; then
  echo "$CUDACXX"
  exit 0
fi
for nvcc in nvcc /usr/local/cuda/bin/nvcc "$fetched/bin/nvcc"; do
  if is_recent_nvcc "$nvcc" && command -v "$nvcc"; then exit 0; fi
done
if [[ $mode == ON ]] || has_usable_driver; then
  fetch_toolkit "$fetched"
  echo "$fetched/bin/nvcc"
fi
