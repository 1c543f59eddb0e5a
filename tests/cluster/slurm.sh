#!/bin/bash
# A throw-away Slurm cluster, from Debian's slurmctld, slurmd, slurm-client and munge.
# It is used as sandbox.sh says, and also as
#
#   slurm.sh DIR n1|n2 CMD...    run CMD as alice on one node
#   slurm.sh DIR reboot          on a node, stand in for its RebootProgram
#
# DIR also holds n2 and any further nodes up to n9, etc/gres.conf, etc/cgroup.conf, and
# etc/site.conf: the rest of slurm.conf, with the nodes, the hooks, and AuthInfo for munge/socket.
# A node with a file etc/NODE.dynamic registers itself with the settings in that file.
# A folder named kernel stands in for /proc/driver and /sys/bus. One named amd has AMD's cards.
# With a file etc/accounts, of commands for sacctmgr, the cluster has slurmdbd and MariaDB too.
# With a program named file_server, the folder export also shows as mounted, with root squashed.
#
# slurmd moves, freezes and kills processes by cgroup, and a PID namespace does not confine that. So
# a cluster never sees the host's cgroups. A cluster that uses cgroups gets new ones as its roots.
set -eu
DIR=$1
shift
VARIABLES=("SLURM_CONF=$DIR/etc/slurm.conf")
CONTROLLERS=()
if grep -q task/cgroup "$DIR/etc/site.conf"; then CONTROLLERS=(devices freezer); fi
# shellcheck source=tests/cluster/sandbox.sh
. "$(dirname "$0")/sandbox.sh"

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
}

# Each node has its own /etc/gpumode and state.
start_node() {
    mount --bind "$DIR/$1" /etc/gpumode
    echo "$1" >/etc/gpumode/name
    make_private_state
    # AMD's library makes a mutex for each card in /dev/shm, which two real nodes would never share.
    [ ! -d "$DIR/amd" ] || mount -t tmpfs shm /dev/shm
    mkdir "$DIR/run/spool-$1"
    start_slurmd "$1"
}

# The node notes its name in run/reboots, and stays down while etc/stay-down exists. It comes up with
# a new boot id, an empty /run and an empty kernel log, and runs etc/at-boot if that exists.
reboot_node() {
    local name slurmd
    name=$(cat /etc/gpumode/name)
    slurmd=$(cat "$DIR/run/slurmd-$name.pid")
    kill "$slurmd"
    while [ -e "/proc/$slurmd/exe" ]; do sleep 0.1; done
    echo "$name" >>"$DIR/run/reboots"
    # Slurm counts in whole seconds, and overlooks a boot in the second of its request.
    sleep 2
    while [ -e "$DIR/etc/stay-down" ]; do sleep 0.1; done
    mount -t tmpfs -o mode=755 state /run
    cat /proc/sys/kernel/random/uuid >/run/boot_id
    mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
    : >/etc/gpumode/kmsg
    # All nodes are on one host, so only the variable tells gpumode which this one is.
    [ ! -e "$DIR/etc/at-boot" ] || SLURMD_NODENAME=$name "$DIR/etc/at-boot"
    start_slurmd "$name" -b
}

start_slurmd() {
    local dynamic=()
    [ ! -e "$DIR/etc/$1.dynamic" ] || dynamic=(-Z --conf "$(cat "$DIR/etc/$1.dynamic")")
    # Debian's slurmd 24.11 cannot start under AutoDetect=nvml if it finds NVML but not the plugin
    # from contrib. These empty files hide the simulated NVML from slurmd, and not from its hooks.
    mkdir /run/no-nvml
    touch /run/no-nvml/libnvidia-ml.so{,.1}
    LD_LIBRARY_PATH=/run/no-nvml exec slurmd -D -N "$@" "${dynamic[@]}"
}

retry() {
    for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
    "$@"
}

# The database is in the cluster's own /run, and listens only on the cluster's loopback.
start_accounting() {
    mkdir /run/mysqld /run/database
    mariadb-install-db --no-defaults --user=root --datadir=/run/database --skip-test-db
    mariadbd --no-defaults --user=root --datadir=/run/database --socket=/run/mysqld/mysqld.sock \
        --skip-grant-tables --bind-address=127.0.0.1 --innodb-log-file-size=16M \
        --loose-innodb-snapshot-isolation=OFF &
    retry mariadb --no-defaults --socket=/run/mysqld/mysqld.sock -e 'create database slurm_acct_db'
    (umask 077 && cat >"$DIR/etc/slurmdbd.conf") <<CONF
AuthInfo=socket=$DIR/munge/socket
DbdHost=localhost
SlurmUser=root
LogFile=$DIR/log/slurmdbd.log
PidFile=$DIR/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
CONF
    cat >>"$DIR/etc/slurm.conf" <<CONF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoragePass=$DIR/munge/socket
CONF
    slurmdbd
    retry sacctmgr --immediate add cluster test
    xargs -L 1 sacctmgr --immediate <"$DIR/etc/accounts"
}

# Slurm's namespace plugins bind a job's mount namespace to a file. Linux refuses that unless the
# job's namespace has a higher number than the node's, and Linux 6.18 numbers them for each CPU
# apart. Nodes with such a plugin therefore stay on one CPU.
keep_namespaces_in_order() {
    grep -qE '^(JobContainerType|NamespaceType)=' "$DIR/etc/site.conf" || return 0
    local first_cpu
    first_cpu=$(grep -oP '^Cpus_allowed_list:\s*\K[0-9]+' /proc/self/status)
    taskset --cpu-list --pid "$first_cpu" $$ >/dev/null
}

# The export belongs to the account gpumode, whose group is for operators.
start_file_server() {
    echo 'gpumode:x:61500:61500::/:/bin/false' >>/etc/passwd
    echo 'gpuops:x:61500:' >>/etc/group
    install -d -o gpumode -g gpuops -m 755 "$DIR/export"
    mkdir "$DIR/mounted"
    mknod -m 600 /dev/fuse c 10 229
    "$DIR/file_server" "$DIR/export" "$DIR/mounted" &>"$DIR/log/file_server.log" &
    echo $! >"$DIR/run/file_server.pid"
    retry mountpoint "$DIR/mounted"
}

start_daemons() {
    [ ! -d "$DIR/amd" ] || mount_amd_cards
    mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
    mount_cgroups /sys/fs/cgroup
    if [ -d "$DIR/kernel" ]; then
        mount --bind "$DIR/kernel/proc/driver" /proc/driver
        mount --bind "$DIR/kernel/sys/bus" /sys/bus
    fi
    hostname localhost
    # For sbatch --export, slurmd gets the user's login environment through su.
    echo 'alice:*:20000:0:99999:7:::' >>/etc/shadow
    # getaddrinfo(AI_ADDRCONFIG) wants some IPv4 address other than 127.0.0.1.
    ip addr add 127.0.0.2/8 dev lo
    mkdir "$DIR"/{state,munge}
    (umask 077 && head -c 128 /dev/urandom >"$DIR/munge/key")
    write_slurm_conf
    # A health check gets no SLURM_CONF, so its scontrol looks in the usual place.
    rm -rf /etc/slurm
    ln -s "$DIR/etc" /etc/slurm
    munged --force --key-file="$DIR/munge/key" --socket="$DIR/munge/socket" \
        --pid-file="$DIR/munge/pid" --log-file="$DIR/log/munged.log" --seed-file="$DIR/munge/seed"
    [ ! -e "$DIR/etc/accounts" ] || start_accounting >"$DIR/log/accounting.log" 2>&1
    [ ! -e "$DIR/file_server" ] || start_file_server
    slurmctld -c
    keep_namespaces_in_order
    for node in "$DIR"/n[1-9]; do
        unshare --mount bash "$0" "$DIR" start-node "${node##*/}" >/dev/null 2>&1 &
    done
}

# Each mount shows the root of the caller's cgroup namespace.
mount_cgroups() {
    for controller in "${CONTROLLERS[@]}"; do
        mkdir "$1/$controller"
        mount -t cgroup -o "$controller" cgroup "$1/$controller"
    done
}

# Runs in a mount namespace of its own. The cluster's cgroup namespace is rooted where run starts.
run_in_new_cgroups() {
    local parents=/sys/fs/cgroup controller
    mount -t tmpfs -o mode=700 cgroups "$parents"
    mount_cgroups "$parents"
    CGROUPS=()
    trap 'find "${CGROUPS[@]}" -depth -type d -delete' EXIT
    for controller in "${CONTROLLERS[@]}"; do
        CGROUPS+=("$(mktemp -d "$parents/$controller/gpumode-test.XXXXXX")")
        chmod 755 "${CGROUPS[-1]}"
    done
    (
        for cgroup in "${CGROUPS[@]}"; do echo 0 >"$cgroup/cgroup.procs"; done
        run
    )
}

case ${1:-} in
run) [ ${#CONTROLLERS[@]} = 0 ] || exec unshare --mount --cgroup bash "$0" "$DIR" run-in-new-cgroups ;;
run-in-new-cgroups)
    run_in_new_cgroups
    exit
    ;;
start-node) start_node "$2" ;;
reboot)
    # slurmd kills this script's process group as soon as it ends, so the reboot needs another.
    set -m
    "${CLEAN_ENV[@]}" bash "$0" "$DIR" reboot-node </dev/null &>>"$DIR/log/reboots.log" &
    exit
    ;;
reboot-node) reboot_node ;;
n1 | n2) enter nsenter -t "$(cat "$DIR/run/slurmd-$1.pid")" -m "${AS_ALICE[@]}" "${@:2}" ;;
esac
dispatch "$@"
