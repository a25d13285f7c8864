#!/usr/bin/env bash
# Usage: scripts/install_packages.sh build|pip|test
# Installs the system packages that a job needs and the machine lacks.
set -euo pipefail

boost=libboost-dev
# Debian 12's default Boost is 1.74.
if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then boost=libboost1.81-dev; fi

case ${1:-} in
  build)
    wanted=(ca-certificates ccache cmake g++ make ninja-build pkgconf "$boost" libcli11-dev
      libcurl4-openssl-dev libfmt-dev libgloo-dev libgmock-dev libgtest-dev libhwy-dev
      libpcre2-dev libspdlog-dev libssl-dev libutf8proc-dev libyaml-cpp-dev nlohmann-json3-dev
      prometheus-cpp-dev)
    ;;
  pip) wanted=(python3-pip) ;;
  test)
    wanted=(chromium clang-19 clang-format-19 clang-tidy-19 iproute2 libclang-rt-19-dev patchelf
      python3-venv)
    ;;
  *)
    echo "usage: scripts/install_packages.sh build|pip|test" >&2
    exit 2
    ;;
esac

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt. Make sure that it has the equivalents of: ${wanted[*]}" >&2
  exit 0
fi

missing=()
for package in "${wanted[@]}"; do
  states=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$states" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing, and so is sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  apt=(sudo "${apt[@]}")
fi
echo "Installing ${missing[*]}" >&2
# One broken source fails the update, though the others may have all that is needed.
"${apt[@]}" update >&2 || true
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2
