#!/bin/bash
# Builds gpumode and takes jobs through it on a simulated node, one of whose GPUs falls sick.
# Needs no root and no GPU. With GPUMODE set to a binary, it uses that one instead of building.
set -euo pipefail
umask 022

if [ -z "${GPUMODE:-}" ]; then
    cd "$(dirname "$0")/.."
    # cargo knows where its output goes, which is not always ./target.
    GPUMODE=$(cargo build --locked --message-format=json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
fi
node=$(mktemp -d)
trap 'rm -rf "$node"' EXIT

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

step "Job 104 keeps one of its two GPUs busy, and gets a report"
printf '[usage]\naccounting = true\nsummary = true\n' >"$node/config.toml"
sed -i 's/"boot_id"/"uptime_seconds": 1000, &/' "$node/node.json"
gpumode prolog --job 104 --user dave --gpus 0,2
# In place of two hours' work, both clocks show that time and GPU 0 gets a process and its energy.
sed -Ei 's/("uptime_seconds":) [0-9.]+/\1 8200/' "$node/node.json"
start=$(($(date +%s) - 7200))
sed -i "s/\"unix_milliseconds\": *[0-9]*/\"unix_milliseconds\": ${start}000/" "$node"/spool/*.json
process="{\"pid\": 4711, \"start_microseconds\": ${start}500000, \"milliseconds\": 7100000,"
process+=' "busy_percent": 92, "peak_mib": 62700}'
sed -i -e "0,/\"records\": \[\]/s//\"records\": [$process]/" \
    -e 's/"energy_millijoules": 0/"energy_millijoules": 504000000/' "$node/node.json"
sed -i '0,/504000000/s//4392000000/' "$node/node.json"
gpumode epilog --job 104 --user dave
