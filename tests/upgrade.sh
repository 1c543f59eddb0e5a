#!/bin/bash
# Upgrades a simulated Slurm node under running jobs: an earlier release starts them, and this tree's
# build carries on. It needs no root, and exits 77 if the clone lacks a release's commit.
set -euo pipefail
umask 022
# An old configuration has no state_dir, and root must not leave simulated cards in this host's own.
if [ $EUID = 0 ] && [ "${1:-}" != private ]; then
    # shellcheck disable=SC2016 # the inner shell expands it
    exec unshare --mount sh -c 'mount -t tmpfs -o mode=755 state /var/lib && exec "$0" private' "$0"
fi
cd "$(dirname "$0")/.."

# The first of these had no health signals, no usage command and no copy of the configuration.
BEFORE_0_1=33cbccbb92be5539e8b036978dfc3926742f5921
RELEASE_0_1=9652588c470116974faa08a3c89a174b6c2f5239
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
JOB_UID=$((EUID == 0 ? 61000 : EUID))

# A release shares this tree's compiled dependencies. Its binary gets another name, so that it does
# not replace this tree's.
build_release() {
    local source=$TARGET/upgrade/$release
    mkdir -p "$source/src/bin"
    git archive "$release" | tar -x -C "$source"
    cp -p "$source/src/main.rs" "$source/src/bin/gpumode-${release:0:7}.rs"
    cargo build --quiet --locked --manifest-path "$source/Cargo.toml" --target-dir "$TARGET" \
        --bin "gpumode-${release:0:7}" --config profile.dev.package.gpumode.debug=false
}

fail() {
    echo "$0: $*" >&2
    exit 1
}

# expect STATUS PATTERN COMMAND...: the pattern is a glob for all that the command prints.
expect() {
    local said status=0
    said=$("${@:3}" 2>&1) || status=$?
    # shellcheck disable=SC2053
    [[ $status == "$1" && $said == $2 ]] ||
        fail "${*:3}: expected status $1 and '$2', but got status $status and: $said"
}

uuid() { echo "GPU-a$1b2c3d4-0000-4000-8000-00000000000$1"; }
values() { sed -En "s/.*\"$1\": \"?([a-z0-9]+).*/\1/p" "$node/node.json" | xargs; }
install_binary() { install "$TARGET/debug/$1" "$node/gpumode"; }
install_new_binary() {
    install_binary gpumode
    printf '%s\n' "state_dir = '$node/state'" "slurm.drain_reason = false" >>"$node/site.toml"
}
gpumode() { env -i "$node/gpumode" --config "$node/site.toml" "$@"; }
use_energy() { sed -Ei "s/(\"energy_millijoules\":) [0-9]+/\1 $1/" "$node/node.json"; }
as_owner() {
    if [ $EUID = 0 ]; then setpriv --reuid $JOB_UID --regid $JOB_UID --clear-groups "$@"; else "$@"; fi
}

# slurm CONTEXT JOB [COMMAND...]: runs gpumode in the environment that Slurm gives that context.
slurm() {
    local runner=command
    [ "$1" != prolog_task ] || runner=as_owner
    $runner env -i SLURM_SCRIPT_CONTEXT="$1" SLURM_JOB_ID="$2" SLURM_JOB_GPUS="${GPU_OF[$2]}" \
        CUDA_VISIBLE_DEVICES="${GPU_OF[$2]}" SLURM_JOB_COMMENT="${REQUEST_OF[$2]}" \
        SLURM_JOB_USER=alice SLURM_JOB_UID=$JOB_UID SLURM_JOB_GID=$JOB_UID SLURM_JOB_PARTITION=main \
        SLURM_CONF="$node/slurm.conf" SLURMD_NODENAME=n1 "$node/gpumode" --config "$node/site.toml" "${@:3}"
}
prolog() { slurm prolog_slurmd "$1"; }
in_task() { slurm prolog_task "$@"; }
epilog() { slurm epilog_slurmd "$1"; }

# Job 1 is over before the upgrade. Job 5 has a pinned GPU. Job 6 misses its epilog, and job 7
# follows it after the upgrade.
GPU_OF=([1]=0 [2]=0 [3]=1 [4]=2 [5]=3 [6]=4 [7]=4)
REQUEST_OF=([1]=gpu_mode=exclusive [2]="gpu_mode=exclusive gpu_power=300" [3]=gpu_mps=yes
    [4]=gpu_mode=sharde [5]=gpu_mode=exclusive [6]="gpu_mode=prohibited gpu_power=250" [7]=gpu_mode=exclusive)

make_node() {
    local minor cards=()
    mkdir "$node"
    for minor in 0 1 2 3 4; do
        cards+=("{\"uuid\": \"$(uuid $minor)\", \"name\": \"H100\", \"pci\": \"00000000:1$minor:00.0\", \"minor\": $minor}")
    done
    (IFS=, && echo "{\"gpus\": [${cards[*]}]}") >"$node/node.json"
    install -m 644 "$TARGET/debug/examples/libnvidia_ml.so" "$node/libnvidia-ml.so.1"
    install tests/support/mps-control.sh "$node/nvidia-cuda-mps-control"
    ln -s nvidia-cuda-mps-control "$node/nvidia-cuda-mps-server"
    # This file names no ProctrackType, so jobs have cgroups, and this tree would start no daemon.
    touch "$node/slurm.conf"
    echo "Name=gpu File=/dev/nvidia[0-4]" >"$node/gres.conf"
    cat >"$node/site.toml" <<END
spool_dir = '$node/spool'
history_file = '$node/history.jsonl'
nvml_library = '$node/libnvidia-ml.so.1'
syslog_socket = '$node/none'
slurm.spare_controller = true
policy.power_watts = [200, 700]
mps = { program = '$node/nvidia-cuda-mps-control', folder = '$node/mps' }
END
    touch "$node/kmsg"
    [ "$release" = $BEFORE_0_1 ] || echo "health.kernel_log = '$node/kmsg'" >>"$node/site.toml"
}

start_jobs_on_release() {
    local job
    install_binary "gpumode-${release:0:7}"
    expect 0 'gpumode 0.1.0' gpumode --version
    expect 0 '*' gpumode setup slurm --dir "$node/hooks"
    expect 0 '' prolog 1
    use_energy 5000000
    expect 0 '' epilog 1
    expect 0 '*' gpumode set --gpus 3 --mode prohibited
    for job in 2 3 5 6; do expect 0 '' prolog $job; done
    expect 0 '*refused*' prolog 4
    expect 0 'exclusive exclusive shared exclusive prohibited' values mode
    expect 0 '300 700 700 700 250' values limit
    exports=$(in_task 3)
    daemon=$(cat "$node"/mps/*/pipe/nvidia-cuda-mps-control.pid)
    use_energy 12000000
}

check_running_jobs() {
    expect 0 '' in_task 2
    expect 0 "*CUDA_MPS_PIPE_DIRECTORY=$node/mps/*" echo "$exports"
    expect 0 "$exports*" in_task 3
    expect 1 'print gpumode: request refused*"sharde"*' in_task 4
    expect 1 '*WARNING*mps.folder*' gpumode check
    sed -i "s|folder = '$node/mps'|folder = '$tmpfs'|" "$node/site.toml"
    expect 0 '*exclusive+300W*held*2 (alice)*exclusive+mps*held*3 (alice)*idle*held*5 (alice)*6 (alice)' \
        gpumode status
    expect 0 '*OK*' gpumode check
    expect 0 '*"running":true*"energy_joules":7000.0*"busy_percent":null*' in_task 2 usage --json
    if [ "$release" = $BEFORE_0_1 ]; then
        expect 0 '*"xids":null*"slowed_seconds":"not read","xids":"not read"*' gpumode usage --job 3 --json
    else
        expect 0 '*"slowed_seconds":0.0*"xids":\[\]*' gpumode usage --job 3 --json
    fi
    expect 0 'Nothing to do.' gpumode recover
    # The release's folders are named after their jobs, so users may no longer list them.
    expect 0 751 stat -c %a "$node/mps"
    # A repeated prolog must find the daemon that the release started.
    expect 0 '' prolog 3
    expect 0 "$exports*" in_task 3
    expect 0 "$daemon" cat "$node"/mps/*/pipe/nvidia-cuda-mps-control.pid
    expect 0 'exclusive exclusive shared exclusive prohibited' values mode
}

end_jobs() {
    local job
    expect 0 '*' prolog 7
    expect 0 '300 700 700 700 700' values limit
    for job in 2 3 4 5 7; do expect 0 '*' epilog $job; done
    expect 0 'shared shared shared prohibited shared' values mode
    expect 0 '700 700 700 700 700' values limit
    expect 1 '' grep '"on": true' "$node/node.json"
    ! grep -qs VmSize "/proc/$daemon/status" || fail "the MPS daemon still runs"
    expect 0 '*' gpumode set --gpus 3 --clear
    expect 0 'shared shared shared shared shared' values mode
    expect 0 '' find "$node/spool" "$node/mps" -name 'GPU-*.json' -o -path '*/notes/*' \
        -o -path '*/damaged/*' -o -name 'gpumode-mps-*'
}

check_history_and_hooks() {
    expect 0 "$(wc -l <"$node/history.jsonl")" grep -c . <(gpumode history --json 2>&1)
    expect 0 '*prolog*exclusive*epilog*shared*' gpumode history --job 1
    expect 0 '*refused*sharde*' gpumode history --job 4
    expect 0 '*"running":false*"energy_joules":5000.0*' gpumode usage --job 1 --json
    expect 0 '*"running":false*"energy_joules":7000.0*"busy_percent":null*' gpumode usage --job 2 --json
    expect 0 '*alice*26000*' gpumode history --totals --json
    expect 0 '*' gpumode setup slurm --dir "$node/hooks"
    expect 0 '' find "$node/hooks" -name '*.new'
}

# upgrade NAME KEY...: the site adds these keys to its configuration as it upgrades.
upgrade() {
    node=$scratch/${release:0:1}-$1
    make_node
    start_jobs_on_release
    install_new_binary
    [ "$release" != $BEFORE_0_1 ] || echo "health.kernel_log = '$node/kmsg'" >>"$node/site.toml"
    printf '%s\n' "${@:2}" >>"$node/site.toml"
    check_running_jobs
    end_jobs
    check_history_and_hooks
    echo "upgrade from ${release:0:7}, $1: passed"
}

# The site's file has a key that this tree no longer knows, and so does the release's copy of it.
upgrade_with_removed_key() {
    node=$scratch/removed-key
    make_node
    echo "energy_summary = true" >>"$node/site.toml"
    install_binary "gpumode-${release:0:7}"
    expect 0 '' prolog 1
    install_new_binary
    expect 1 '*WARNING*energy_summary*the last good configuration applies*' gpumode check
    expect 0 '*' epilog 1
    expect 0 '*' prolog 2
    expect 0 '300 700 700 700 700' values limit
    expect 0 '*' epilog 2
    expect 0 '700 700 700 700 700' values limit
    echo "upgrade from ${release:0:7}, with a removed key: passed"
}

# A failed run leaves its daemon running.
clean_up() {
    local pipe
    for pipe in "$scratch"/*/mps/*/pipe; do
        [ ! -d "$pipe" ] || CUDA_MPS_PIPE_DIRECTORY=$pipe tests/support/mps-control.sh <<<quit || true
    done
    rm -rf "$scratch" "$tmpfs"
}

cargo build --quiet --locked --bin gpumode --example nvidia_ml
scratch=$(mktemp -d)
tmpfs=$(mktemp -d -p /dev/shm)
trap clean_up EXIT
chmod 755 "$scratch" "$tmpfs"
for release in $BEFORE_0_1 $RELEASE_0_1; do
    if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
        echo "SKIPPED: the upgrade from ${release:0:7}, since this copy lacks that commit"
        exit 77
    fi
    build_release
    upgrade plain
    upgrade new-keys "usage.accounting = true" "usage.summary = true"
done
upgrade_with_removed_key
