#!/usr/bin/env bash
# Usage: scripts/make_venv.sh DIR REQUIREMENTS
# Makes DIR a Python environment with those packages, unless it already is.
set -euo pipefail

venv=$1
requirements=$2
cmp -s "$requirements" "$venv/installed.txt" && exit
"$(dirname "$0")/install_packages.sh" venv
echo "Installing ${requirements##*/} into $venv" >&2
python3 -m venv "$venv"
# Most of PyTorch and transformers is never imported, and so need not be compiled.
"$venv/bin/pip" install --quiet --no-cache-dir --no-compile -r "$requirements"
cp "$requirements" "$venv/installed.txt"
