#!/bin/sh
# debian-root.sh SUITE DIR PACKAGE...
#
# Makes DIR a minimal root of Debian's SUITE with these packages, from the mirror that apt uses.
# Needs root, mmdebstrap and an earlier `apt-get update`. A finished DIR is kept.
set -eu
fail() {
    echo "$1" >&2
    exit 1
}
[ $# -ge 3 ] || fail "usage: $0 SUITE DIR PACKAGE..."
suite=$1 dir=$2
shift 2
mkdir -p "$(dirname "$dir")"
exec 9>"$dir.lock"
flock 9
wanted="$suite $*"
[ "$(cat "$dir/.complete" 2>/dev/null)" != "$wanted" ] || exit 0
[ ! -e "$dir" ] || [ -e "$dir/.complete" ] || fail "$dir holds something else: remove it"
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
[ -n "$mirror" ] || fail "apt knows no Debian mirror: run apt-get update"
# How apt reaches that mirror, and whether apt minds the age of a cached index.
options=$(apt-config dump Acquire::http Acquire::https Acquire::Check-Valid-Until Acquire::Check-Date)
rm -rf --one-file-system "$dir" "$dir.new"
# In its own mount namespace, so that an interrupted run leaves no mounts behind.
unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$*" \
    ${options:+"--aptopt=$options"} --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' "$suite" "$dir.new" "deb $mirror $suite main"
echo "$wanted" >"$dir.new/.complete"
mv "$dir.new" "$dir"
