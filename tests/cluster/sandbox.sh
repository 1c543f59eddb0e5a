#!/bin/bash
# What the cluster scripts share. Each is called as one of
#
#   SCRIPT DIR run             run the cluster until standard input closes
#   SCRIPT DIR root CMD...     run CMD in it as root
#   SCRIPT DIR user CMD...     run CMD in it as the unprivileged user alice
#
# A cluster lives in its own mount, network, UTS, cgroup and PID namespaces: only loopback exists,
# the host's /dev and /etc stay as they are, and ending one process ends everything.
#
# DIR, whose parents all users can enter, holds the binary, a folder n1 that is the first node's
# /etc/gpumode, and syslog.socket, to which /dev/log leads.
#
# A script sets DIR and VARIABLES, defines start_daemons, and ends by calling dispatch.

ALICE=61000
AS_ALICE=(setpriv "--reuid=$ALICE" "--regid=$ALICE" --init-groups env "HOME=$DIR/home" USER=alice)
CLEAN_ENV=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "${VARIABLES[@]}")

# A copy stands in for /etc, so that it can have alice and /etc/gpumode.
make_private_etc() {
    mkdir "$DIR/private-etc"
    mount -t tmpfs -o mode=755 etc "$DIR/private-etc"
    cp -a /etc/. "$DIR/private-etc"
    mount --move "$DIR/private-etc" /etc
    echo "127.0.0.1 localhost" >>/etc/hosts
    echo "alice:x:$ALICE:$ALICE::$DIR/home:/bin/sh" >>/etc/passwd
    printf 'alice:x:%s:\nphysics:x:%s:alice\n' "$ALICE" "$((ALICE + 1))" >>/etc/group
    mkdir -p /etc/gpumode
    mount --bind "$DIR/n1" /etc/gpumode
    # The simulated NVML is found as a real one is, and wins over a real one.
    sed -i '1i /etc/gpumode' /etc/ld.so.conf
    ldconfig -X -i
}

make_private_dev() {
    mkdir "$DIR/dev"
    mount -t tmpfs -o mode=755 dev "$DIR/dev"
    cp -a /dev/{null,zero,random,urandom,tty} "$DIR/dev/"
    ln -s /proc/self/fd "$DIR/dev/fd"
    ln -s "$DIR/syslog.socket" "$DIR/dev/log"
    mkdir -m 1777 "$DIR/dev/shm"
    mkdir "$DIR/dev/pts" "$DIR/dev/nvidia-caps"
    mount -t devpts -o newinstance,ptmxmode=666 devpts "$DIR/dev/pts"
    ln -s pts/ptmx "$DIR/dev/ptmx"
    # Major numbers kept for local use, so that these never lead to a real GPU.
    for minor in 0 1 2 3; do
        mknod -m 666 "$DIR/dev/nvidia$minor" c 60 "$minor"
        mknod -m 666 "$DIR/dev/nvidia-caps/nvidia-cap$minor" c 61 "$minor"
    done
    mount --move "$DIR/dev" /dev
}

# A folder of links stands in for /var/lib, so that it can have a folder for gpumode.
make_private_var_lib() {
    mkdir "$DIR/var-lib"
    mount --rbind /var/lib "$DIR/var-lib"
    mount -t tmpfs -o mode=755 var-lib /var/lib
    find "$DIR/var-lib" -mindepth 1 -maxdepth 1 ! -name gpumode -exec ln -st /var/lib {} +
    mkdir /var/lib/gpumode
}

# Where gpumode keeps its spool, history, story and MPS folders.
make_private_state() {
    for folder in /run /var/log /var/spool /var/lib/gpumode; do
        mount -t tmpfs -o mode=755 state "$folder"
    done
}

# The made-up tree in DIR/amd stands in for /sys, but for the CPUs. Its device files lead to no real GPU.
mount_amd_cards() {
    local node
    mount --bind /sys/devices/system "$DIR/amd/sys/devices/system"
    mount --rbind "$DIR/amd/sys" /sys
    mkdir /dev/dri
    for node in /sys/class/drm/*; do
        mknod -m 666 "/dev/dri/${node##*/}" c 62 "$(cut -d : -f 2 "$node/dev")"
    done
    cp -a /dev/null /dev/kfd
}

# Process 1 of the namespaces.
init() {
    ip link set lo up
    make_private_etc
    make_private_dev
    make_private_var_lib
    make_private_state
    start_daemons </dev/null
    touch "$DIR/run/ready"
    # Bash reaps the orphans meanwhile.
    cat >/dev/null
}

run() {
    umask 022
    mkdir "$DIR"/{log,run,home}
    chown "$ALICE:$ALICE" "$DIR/home"
    echo $BASHPID >"$DIR/run/script.pid"
    "${CLEAN_ENV[@]}" unshare --mount --net --uts --cgroup --pid --fork --kill-child \
        --mount-proc bash "$0" "$DIR" init
}

enter() {
    local unshare
    unshare=$(pgrep -P "$(cat "$DIR/run/script.pid")")
    exec nsenter -t "$(pgrep -P "$unshare")" -m -n -u -C -p "${CLEAN_ENV[@]}" env -C "$DIR/home" "$@"
}

dispatch() {
    case ${1:-} in
    run | init) "$1" ;;
    root) enter "${@:2}" ;;
    user) enter "${AS_ALICE[@]}" "${@:2}" ;;
    *)
        echo "usage: $0 DIR run | root CMD... | user CMD..." >&2
        exit 2
        ;;
    esac
}
