#!/bin/bash
# A throw-away Slurm cluster of two nodes, n1 and n2, with gpumode as its hooks. Needs root, and
# Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
#
#   slurm.sh DIR run             run the cluster until standard input closes
#   slurm.sh DIR root CMD...     run CMD in it as root
#   slurm.sh DIR user CMD...     run CMD in it as the unprivileged user alice
#   slurm.sh DIR n1|n2 CMD...    the same, on one node
#
# It lives in its own mount, network, UTS and PID namespaces: only loopback exists, the host's
# /dev and /etc stay as they are, and ending one process ends everything.
#
# DIR, whose parents all users can enter, holds what the caller chooses:
#   gpumode                the binary
#   etc/site.conf          the rest of slurm.conf: nodes, hooks, and AuthInfo for munge/socket
#   etc/gres.conf
#   n1, n2                 each node's /etc/gpumode
#   syslog.socket          what /dev/log leads to
set -eu
DIR=$1
shift
SELF=$(readlink -f "$0")
ALICE=61000
CLEAN_ENV=(env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "SLURM_CONF=$DIR/etc/slurm.conf")
AS_ALICE=(setpriv "--reuid=$ALICE" "--regid=$ALICE" --init-groups env "HOME=$DIR/home" USER=alice)

write_slurm_conf() {
    cat >"$DIR/etc/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SrunPortRange=16900-16999
SlurmUser=root
StateSaveLocation=$DIR/state
SlurmdSpoolDir=$DIR/run/spool-%n
SlurmctldPidFile=$DIR/run/slurmctld.pid
SlurmdPidFile=$DIR/run/slurmd-%n.pid
SlurmctldLogFile=$DIR/log/slurmctld.log
SlurmdLogFile=$DIR/log/slurmd-%n.log
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
ReturnToService=2
NodeName=DEFAULT CPUs=8
Include site.conf
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=debug Nodes=ALL State=UP
CONF
    printf 'CgroupPlugin=cgroup/v1\nConstrainDevices=yes\n' >"$DIR/etc/cgroup.conf"
}

# A copy stands in for /etc, so that it can have alice and /etc/gpumode.
make_private_etc() {
    mkdir "$DIR/private-etc"
    mount -t tmpfs -o mode=755 etc "$DIR/private-etc"
    cp -a /etc/. "$DIR/private-etc"
    mount --move "$DIR/private-etc" /etc
    mkdir -p /etc/gpumode
    echo "alice:x:$ALICE:$ALICE::$DIR/home:/bin/sh" >>/etc/passwd
    printf 'alice:x:%s:\nphysics:x:%s:alice\n' "$ALICE" "$((ALICE + 1))" >>/etc/group
}

make_private_dev() {
    mkdir "$DIR/dev"
    mount -t tmpfs -o mode=755 dev "$DIR/dev"
    cp -a /dev/{null,zero,random,urandom,tty} "$DIR/dev/"
    ln -s /proc/self/fd "$DIR/dev/fd"
    ln -s "$DIR/syslog.socket" "$DIR/dev/log"
    mkdir -m 1777 "$DIR/dev/shm"
    # A major number kept for local use, so that these never lead to a real GPU.
    for minor in 0 1 2 3 4 5 6 7; do mknod -m 666 "$DIR/dev/nvidia$minor" c 60 "$minor"; done
    mkdir "$DIR/dev/nvidia-caps"
    for minor in 0 1 2 3; do mknod -m 666 "$DIR/dev/nvidia-caps/nvidia-cap$minor" c 61 "$minor"; done
    mount --move "$DIR/dev" /dev
}

# Each node has its own /etc/gpumode and /run, and finds its NVML as a real one does.
start_node() {
    mount --bind "$DIR/$1" /etc/gpumode
    mount -t tmpfs -o mode=755 run /run
    mkdir "$DIR/run/spool-$1"
    exec slurmd -D -N "$1"
}

# Process 1 of the namespaces.
init() {
    hostname localhost
    ip link set lo up
    # getaddrinfo(AI_ADDRCONFIG) wants some IPv4 address other than 127.0.0.1.
    ip addr add 127.0.0.2/8 dev lo
    make_private_etc
    make_private_dev
    mount -t tmpfs -o mode=755 run /run
    # First, so that it wins over a real driver's library.
    sed -i '1i /etc/gpumode' /etc/ld.so.conf
    mount --bind "$DIR/n1" /etc/gpumode
    ldconfig -X -i
    munged --force --key-file="$DIR/munge/key" --socket="$DIR/munge/socket" \
        --pid-file="$DIR/munge/pid" --log-file="$DIR/log/munged.log" --seed-file="$DIR/munge/seed"
    slurmctld -c
    for node in n1 n2; do
        unshare --mount bash "$SELF" "$DIR" start-node "$node" </dev/null >/dev/null 2>&1 &
    done
    touch "$DIR/run/ready"
    # Bash reaps the orphans meanwhile.
    cat >/dev/null
}

run() {
    umask 022
    mkdir "$DIR"/{log,run,state,munge,home}
    chown "$ALICE:$ALICE" "$DIR/home"
    (umask 077 && head -c 128 /dev/urandom >"$DIR/munge/key")
    write_slurm_conf
    echo $$ >"$DIR/run/script.pid"
    local status=0
    "${CLEAN_ENV[@]}" unshare --mount --net --uts --pid --fork --kill-child --mount-proc \
        bash "$SELF" "$DIR" init || status=$?
    if grep -q task/cgroup "$DIR/etc/site.conf"; then
        find /sys/fs/cgroup/{devices,freezer}/slurm_n[12] -depth -type d -delete || true
    fi
    return "$status"
}

enter() {
    local unshare
    unshare=$(pgrep -P "$(cat "$DIR/run/script.pid")")
    exec nsenter -t "$(pgrep -P "$unshare")" -m -n -u -p "${CLEAN_ENV[@]}" env -C "$DIR/home" "$@"
}

command=${1:-}
shift || true
case $command in
run) run ;;
init) init ;;
start-node) start_node "$1" ;;
root) enter "$@" ;;
user) enter "${AS_ALICE[@]}" "$@" ;;
n1 | n2) enter nsenter -t "$(cat "$DIR/run/slurmd-$command.pid")" -m "${AS_ALICE[@]}" "$@" ;;
*)
    echo "usage: $0 DIR run | root CMD... | user CMD... | n1|n2 CMD..." >&2
    exit 2
    ;;
esac
