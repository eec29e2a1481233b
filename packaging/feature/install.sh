#!/bin/sh
# Installs a release's tarball. It is also the Dev Container Feature's script, whose options are these variables:
#   SOURCE  the URL of the folder that holds the tarball and SHA256SUMS
#   SHA256  the tarball's checksum. By default, the one in SHA256SUMS
#   PREFIX  by default /usr/local for root, and ~/.local for others
set -eu

fail() {
  echo "stockade: $1" >&2
  exit 125
}

fetch() {
  curl --fail --silent --show-error --location --retry 3 --proto =https,file --output "$scratch/$1" "$SOURCE/$1" ||
    fail "cannot download $SOURCE/$1. Check SOURCE, which must start with https:// or file://."
}

[ -n "${SOURCE:-}" ] || fail 'SOURCE is not set. Give the URL of the folder that holds the release.'
command -v curl >/dev/null || fail 'curl is missing. Install it first.'
if [ "$(id -u)" = 0 ]; then : "${PREFIX:=/usr/local}"; else : "${PREFIX:=$HOME/.local}"; fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

tarball=stockade-$(uname -m)-linux.tar.gz
fetch "$tarball"
if [ -z "${SHA256:-}" ]; then
  fetch SHA256SUMS
  SHA256=$(awk -v name="$tarball" '$2 == name { print $1 }' "$scratch/SHA256SUMS")
fi
[ "$(sha256sum <"$scratch/$tarball")" = "$SHA256  -" ] || fail "$tarball does not have its checksum. Check SOURCE and SHA256."
mkdir -p "$PREFIX"
mkdir "$scratch/files"
tar -xzpf "$scratch/$tarball" -C "$scratch/files" --strip-components 1 --no-same-owner
# Unpacked in place, it would reset the mode of each folder that is there already, such as a runner's /usr/local/bin.
(umask 022 && cp -R --remove-destination "$scratch/files/." "$PREFIX")

if [ "$PREFIX" = /usr/local ] && [ -e /etc/apparmor.d/abi/4.0 ] && [ -w /sys/kernel/security/apparmor/.replace ]; then
  cp "$PREFIX/share/stockade/apparmor" /etc/apparmor.d/stockade
  apparmor_parser --replace /etc/apparmor.d/stockade
fi
echo "Installed $("$PREFIX/bin/stockade" --version) in $PREFIX/bin."
