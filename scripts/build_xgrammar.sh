#!/usr/bin/env bash
# Usage: scripts/build_xgrammar.sh CACHE_DIR COMPILER
#
# Prints the folder that has XGrammar's headers and static library. The first run builds them from
# the makers' source package, as their wheels hold no library that another compiler can link.
set -euo pipefail

readonly version=0.2.9
readonly sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90

fetch_sources() {
  "$(dirname "$0")/install_packages.sh" pip
  if ! "${PYTHON:-python3}" -m pip download --quiet --no-deps --no-binary xgrammar \
    --dest "$scratch" "xgrammar==$version"; then
    echo "pip could not download the sources of xgrammar $version. Check its settings and the" \
      "network, or copy $installed from a machine that has built Sailfin." >&2
    exit 1
  fi
  sha256sum --check --quiet <<<"$sha256 $scratch/xgrammar-$version.tar.gz"
  tar -xf "$scratch/xgrammar-$version.tar.gz" -C "$scratch" --strip-components 1
}

# Only the code that runs for each token of the vocabulary repays the time that -O2 takes.
compile() {
  local level=-O1
  [[ ! $1 =~ (earley_parser|grammar_matcher|grammar_compiler) ]] || level=-O2
  "$compiler" -std=c++17 "$level" -w -fPIC -fvisibility=hidden -DNDEBUG \
    -DXGRAMMAR_ENABLE_CPPTRACE=0 -DXGRAMMAR_LOG_CUSTOMIZE=1 -Iinclude -Icpp \
    -I3rdparty/picojson -I3rdparty/dlpack/include -c "$1" -o "$1.o"
}

build() (
  cd "$scratch"
  export compiler
  export -f compile
  find cpp -name '*.cc' -not -path '*/tvm_ffi/*' | xargs -n 1 -P "$(nproc)" bash -c 'compile "$0"'
  mkdir built
  find cpp -name '*.o' -exec ar qcs built/libxgrammar.a {} +
  cp -r include 3rdparty/dlpack/include LICENSE NOTICE built
)

if (($# != 2)); then
  echo "usage: scripts/build_xgrammar.sh CACHE_DIR COMPILER" >&2
  exit 2
fi
installed=$1/xgrammar-$version
compiler=$2

mkdir -p "$1"
exec {lock}>"$installed.lock"
flock "$lock"
if [[ ! -f $installed/LICENSE.picojson ]]; then
  scratch=$(mktemp -d "$installed.partial-XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  fetch_sources >&2
  if [[ ! -d $installed ]]; then
    echo "Building XGrammar $version into $installed, which takes a few minutes, once" >&2
    build >&2
    mv -T "$scratch/built" "$installed"
  fi
  # The library contains picojson, whose licence is the comment that opens its header.
  sed '/\*\//q' "$scratch/3rdparty/picojson/picojson.h" >"$installed/LICENSE.picojson"
fi
echo "$installed"
