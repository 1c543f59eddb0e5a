#!/bin/bash
# What build.sh and verify.sh agree on. It leaves them at the top of the repository.
# shellcheck disable=SC2034
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

NAME=gpumode-hpc
GLIBC=2.17
VERSION=$(sed -n '0,/^version/s/^version = "\(.*\)"/\1/p' Cargo.toml)
MACHINE=$(uname -m)
DEB_ARCHITECTURE=$(echo "$MACHINE" | sed 's/x86_64/amd64/; s/aarch64/arm64/')
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")

DIST=$TARGET/dist
TARBALL=$DIST/$NAME-$VERSION-$MACHINE.tar.gz
DEB=$DIST/${NAME}_$VERSION-1_$DEB_ARCHITECTURE.deb
RPM=$DIST/$NAME-$VERSION-1.$MACHINE.rpm

fail() {
    echo "$0: $*" >&2
    exit 1
}

need() {
    local program
    for program in "$@"; do
        command -v "$program" >/dev/null || fail "$program is missing: see docs/installing.md"
    done
}
