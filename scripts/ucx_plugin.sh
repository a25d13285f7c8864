#!/usr/bin/env bash
# Usage: scripts/ucx_plugin.sh BUILD_DIR
#
# Prints the path of UCX's plugin for RDMA, or nothing if the build has no UCX or that has none.
# UCX loads it by name, so ldd does not list it. It goes into the folder ucx beside a copy of
# libucs, with that copy's suffix. Its libibverbs and libmlx5 must stay the system's own.
set -euo pipefail

module=$1/lib/libsailfin_ucx.so
[[ -f $module ]] || exit 0
plugin=$(dirname "$(ldd "$module" | awk '$1 == "libucs.so.0" { print $3 }')")/ucx/libuct_ib.so.0
[[ ! -f $plugin ]] || echo "$plugin"
