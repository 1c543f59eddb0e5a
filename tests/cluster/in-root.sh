#!/bin/sh
# in-root.sh DIR CMD...
#
# Runs CMD with DIR's /usr and /etc in place of the host's, in a private mount namespace. All other
# paths stay, so the checkout and its built files are where they were. Unlike a chroot, this
# survives the cluster scripts' nsenter. Both systems must have a merged /usr.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 DIR CMD..." >&2; exit 2; }
# The host's cgroups are hidden from every program of the root, in a cluster or not.
# shellcheck disable=SC2016 # the inner shell expands them
exec unshare --mount sh -ec 'mount -t tmpfs -o ro none /sys/fs/cgroup
    mount --bind "$0/etc" /etc; mount --bind "$0/usr" /usr; exec "$@"' "$@"
