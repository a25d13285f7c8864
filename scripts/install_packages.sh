#!/usr/bin/env bash
# Usage: scripts/install_packages.sh [--list] {build|compile|pip|venv|test}...
#
# Installs the system packages that the jobs need and the machine lacks, or only prints their names.
# `compile` is `build` without the tools that pip brings along or that only tests need.
set -euo pipefail

only_lists=false
if [[ ${1:-} == --list ]]; then
  only_lists=true
  shift
fi

boost=libboost-dev
tidy=(clang-tidy-19)
# Debian 12's default Boost is 1.74. It has a faster clang-tidy, which Ubuntu 24.04 lacks.
if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
  boost=libboost1.81-dev
  tidy+=(clang-tidy-22)
fi

compile=(ca-certificates g++ pkgconf "$boost" cppzmq-dev libcli11-dev libcurl4-openssl-dev
  libedit-dev libfmt-dev libgif-dev libgloo-dev libhwy-dev libjpeg-dev libpcre2-dev libspdlog-dev
  libspng-dev libssl-dev libucx-dev libutf8proc-dev libwebp-dev libyaml-cpp-dev libzmq3-dev
  nlohmann-json3-dev prometheus-cpp-dev)

wanted=()
for job in "${@:-none}"; do
  case $job in
    build) wanted+=("${compile[@]}" ccache cmake libgmock-dev libgtest-dev make ninja-build) ;;
    compile) wanted+=("${compile[@]}") ;;
    pip) "${PYTHON:-python3}" -m pip --version &>/dev/null || wanted+=(python3-pip) ;;
    venv) python3 -c "import ensurepip" &>/dev/null || wanted+=(python3-venv) ;;
    test)
      wanted+=(chromium clang-19 clang-format-19 "${tidy[@]}" curl iproute2 libclang-rt-19-dev
        llvm-19 patchelf)
      ;;
    *)
      echo "usage: scripts/install_packages.sh [--list] {build|compile|pip|venv|test}..." >&2
      exit 2
      ;;
  esac
done
((${#wanted[@]} > 0)) || exit 0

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
if $only_lists; then
  echo "${missing[*]}"
  exit 0
fi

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
