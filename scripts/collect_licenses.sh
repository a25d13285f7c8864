#!/usr/bin/env bash
# Usage: scripts/collect_licenses.sh DIR BINARY...
#
# Copies to DIR the licence notices of the Debian packages whose code a wheel carries: the
# libraries that those binaries load, and the ones that are compiled in from headers.
set -euo pipefail

readonly runtimes='c|m|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+|cublasLt'
readonly left_to_the_system="^(linux-vdso|/lib.*/ld-linux|lib($runtimes)\.so)"
readonly headers=(boost/beast.hpp CLI/CLI.hpp nlohmann/json.hpp zmq.hpp)

if ! command -v dpkg-query >/dev/null; then
  echo "A wheel takes its licence notices from dpkg: build it on Debian or Ubuntu" >&2
  exit 1
fi
folder=$1
shift
mkdir -p "$folder"

declare -A files
for header in "${headers[@]}"; do files[$header]=/usr/include/$header; done
while read -r name _ path _; do
  # dpkg may know a library under /lib or under /usr/lib.
  [[ $name =~ $left_to_the_system ]] || files[$name]="*/$(basename "$(realpath "$path")")"
done < <(ldd "$@" | grep $'^\t')

{
  echo "The wheel carries code of these packages of $(. /etc/os-release && echo "$PRETTY_NAME")."
  echo "Each one's notice is the file of its name."
  echo "\`apt-get source SOURCE=VERSION\` gets a package's source."
  echo "The CUDA module contains NVIDIA's runtime, under the licence of the CUDA Toolkit."
  echo
  echo "FILE PACKAGE SOURCE=VERSION"
  owners=$(dpkg-query --search "${files[@]}")
  for name in "${!files[@]}"; do
    package=$(grep -m 1 -F "${files[$name]#\*}" <<<"$owners" | cut -d ' ' -f 1)
    cp "/usr/share/doc/${package%%:*}/copyright" "$folder/${package%%:*}"
    dpkg-query --show --showformat "$name \${Package} \${source:Package}=\${source:Version}\n" \
      "${package%:}"
  done | sort
} >"$folder/README"
# The notices refer to these for the text of the common licences.
cp -rL /usr/share/common-licenses "$folder"
