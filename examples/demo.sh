#!/bin/bash
# demo.sh [PAGE]
#
# Builds gpumode, and takes jobs through it: first on one simulated node, and then on a small site,
# whose page it writes to PAGE, or else to demo.html. Needs no root and no GPU. With GPUMODE set to a
# binary, it uses that one instead of building.
set -euo pipefail
umask 022
page=$(realpath "${1:-demo.html}")

if [ -z "${GPUMODE:-}" ]; then
    cd "$(dirname "$0")/.."
    # cargo knows where its output goes, which is not always ./target.
    GPUMODE=$(cargo build --locked --message-format=json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi
demo=$(mktemp -d)
trap 'rm -rf "$demo"' EXIT
node=$demo/node

gpumode() {
    echo "\$ gpumode $*"
    "$GPUMODE" --simulate "$node" "$@" 2>&1
}

step() {
    printf '\n=== %s\n\n' "$1"
}

show_node() {
    gpumode status
    printf '\nThe spool:\n'
    shopt -s nullglob
    local records=("$node"/spool/*.json)
    [ ${#records[@]} -gt 0 ] || echo "  (empty)"
    for record in "${records[@]}"; do
        printf '  %s\n    %s\n' "${record##*/}" "$(tr -s ' \n' ' ' <"$record")"
    done
}

step "A node with four GPUs and no jobs"
show_node

step "Job 101 asks for two exclusive GPUs: first a dry run, then its prolog"
gpumode prolog --job 101 --user alice --gpus 0,1 --request gpu_mode=exclusive --dry-run
gpumode prolog --job 101 --user alice --gpus 0,1 --request gpu_mode=exclusive
show_node

step "Job 102 has a typo, and is refused"
gpumode prolog --job 102 --user bob --gpus 3 --request gpu_mode=prohibitted || echo "(exit status $?)"

step "Job 102 tries again"
gpumode prolog --job 102 --user bob --gpus 3 --request gpu_mode=prohibited
show_node

step "Job 101 ends, and only its GPUs go back"
gpumode epilog --job 101 --user alice
show_node

step "Job 102 ends, and the node is as it began"
gpumode epilog --job 102 --user bob
show_node

step "The health check, and the history"
gpumode check
gpumode history

step "GPU 1 has a memory error between two jobs, and the gate keeps job 103 off it"
echo '4,1,9500,-;NVRM: Xid (PCI:0000:3b:00): 48, An uncorrectable double bit error' >"$node/kmsg"
gpumode prolog --job 103 --user carol --gpus 1 --request gpu_mode=exclusive || echo "(exit status $?)"
gpumode check || echo "(exit status $?)"
gpumode status

nodes=(gpu01 gpu02 gpu03 gpu04)

# as_slurmd NODE [VARIABLE=VALUE...]: runs gpumode as Slurm does, and waits until the site has its news.
as_slurmd() {
    env -i SLURMD_NODENAME="$1" "${@:2}" "$GPUMODE" --simulate "$demo/$1" >/dev/null 2>&1
    for _ in $(seq 500); do
        [ -e "$demo/$1/spool/health/site-behind" ] || return 0
        sleep 0.02
    done
    cat "$demo/$1/spool/health/site-behind" >&2
    return 1
}

# hook NODE prolog|epilog JOB NODES GPUS
hook() {
    as_slurmd "$1" SLURM_SCRIPT_CONTEXT="$2_slurmd" SLURM_JOB_ID="$3" SLURM_JOB_NUM_NODES="$4" \
        SLURM_JOB_GPUS="$5" SLURM_JOB_USER=dave SLURM_JOB_ACCOUNT=physics
}

# make_node NAME: gives it the first node's kind of cards, with UUIDs of their own.
make_node() {
    "$GPUMODE" --simulate "$demo/$1" status >/dev/null 2>&1
    sed -Ei "s/(\"GPU-.{6})../\\1${1: -2}/; s/\"boot_id\"/\"uptime_seconds\": 1000, &/" "$demo/$1/node.json"
    : >"$demo/$1/kmsg"
    cat >"$demo/$1/config.toml" <<TOML
site_dir = "$demo/site"
usage.accounting = true
slurm = { gpu_order = "nvml", drain_reason = false, spare_controller = true }
TOML
}

# In place of a month's work, prints made-up history entries for NODE. Some jobs' busy time is unknown.
make_up_month() {
    local accounts=(physics chemistry vision climate genomics) day card account busy seconds
    for day in $(seq 29 -1 1); do
        for card in 0 1 2 3; do
            account=$((RANDOM % 5)) seconds=$((30000 + RANDOM))
            busy=$((97 - RANDOM % (12 + account * account * 5)))
            [ $((RANDOM % 12)) != 0 ] || busy=null
            TZ=UTC printf '{"version":1,"time":"%(%FT23:00:00Z)T",' $(($(date +%s) - day * 86400))
            printf '"node":"%s","action":"epilog","scheduler":"slurm","job":"%s",' "$1" "1${1: -1}$card$day"
            printf '"account":"%s","outcome":"done",' "${accounts[account]}"
            printf '"usage":{"seconds":%s,"busy_percent":%s,"energy_joules":%s}}\n' $seconds $busy $((seconds * 500))
        done
    done
}

# work NODE BUSY...: in place of two hours' work, both clocks show that time, and each card gets the
# energy of its busy share. Each card with a share above 0 gets a process.
work() {
    local folder=$demo/$1 start=$(($(date +%s) - 7200)) busy process
    sed -Ei 's/("uptime_seconds":) [0-9.]+/\1 8200/' "$folder/node.json"
    sed -i "s/\"unix_milliseconds\": *[0-9]*/\"unix_milliseconds\": ${start}000/" "$folder"/spool/*.json
    for busy in "${@:2}"; do
        process="{\"pid\": 4711, \"start_microseconds\": ${start}500000, \"milliseconds\": 7190000,"
        process+=" \"busy_percent\": $busy, \"peak_mib\": 62700}"
        [ "$busy" != 0 ] || process=' '
        sed -i -e "0,/\"records\": \[\]/s//\"records\": [$process]/" \
            -e "0,/\"energy_millijoules\": 0/s//\"energy_millijoules\": $(((70 + busy * 6) * 7200000))/" \
            "$folder/node.json"
    done
}

step "A site of four nodes shares a folder. Job 104 runs on two of them, and leaves one GPU unused"
mkdir "$demo/site"
RANDOM=1
for name in login "${nodes[@]}"; do make_node "$name"; done
for name in "${nodes[@]}"; do make_up_month "$name" >"$demo/$name/history.jsonl"; done
for name in gpu01 gpu02; do hook $name prolog 104 2 0,1; done
work gpu01 92 90
work gpu02 91 0
for name in gpu01 gpu02; do hook $name epilog 104 2 0,1; done
node=$demo/login
gpumode usage --job 104

step "Two more jobs start, a card falls off the bus, and each node's health check reports"
hook gpu01 prolog 105 1 0,1,2,3
hook gpu04 prolog 106 1 0,1
echo '4,1,9500,-;NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus' >"$demo/gpu03/kmsg"
for name in "${nodes[@]}"; do as_slurmd "$name"; done
gpumode fleet || echo "(exit status $?)"

step "Who has left most GPU time idle?"
gpumode history --site --totals --by account

step "The same site as a page"
echo "\$ gpumode fleet --html >$page"
"$GPUMODE" --simulate "$node" fleet --html >"$page" || [ $? = 2 ]
