#!/bin/bash
# Proves on one idle GPU that modes, a power cap, accounting and MPS take effect, and that gpumode
# puts the GPU back. Run it as root on a drained node:
#
#   verify-node.sh GPU [--without-persistence] [gpumode's options, such as --config FILE]
#
# GPU is an index, a UUID or a PCI id, as for nvidia-smi -i. GPUMODE and PYTHON choose those
# programs. Exit status: 0 all passed, 1 something failed, 2 it did not begin, 3 nothing failed,
# but something was skipped.
set -uo pipefail

JOB=verify-node-$$
CUDA_CLIENT=$(dirname "$(realpath "$0")")/verify_node_cuda.py
PATIENCE=60
WORK_MIB=256
# What this script may change, by nvidia-smi's names. Persistence mode is put back first, since the
# driver forgets the others without it.
SETTINGS=(persistence_mode compute_mode power.limit accounting.mode)
declare -A original
failed=0
skipped=0
has_cuda=0

pass() { echo "PASS     $*"; }
fail() { failed=1 && echo "FAIL     $*"; }
skip() { skipped=1 && echo "SKIPPED  $*"; }
refuse() {
    echo "verify-node.sh: $*" >&2
    exit 2
}

gpumode() { command "${GPUMODE:-gpumode}" ${options[@]+"${options[@]}"} "$@"; }
# timeout gives nvidia-smi a process group of its own, so that Ctrl-C cannot stop it halfway.
smi() { timeout "$PATIENCE" nvidia-smi "$@"; }
query() { smi -i "$1" "$2" --format=csv,noheader,nounits; }
now() { query "$uuid" "--query-gpu=$1"; }
is_number() { [[ $1 =~ ^[0-9]+(\.[0-9]+)?$ ]]; }

# One of the GPU's fields in gpumode's status.
field() {
    gpumode status --json | awk -v uuid="\"uuid\": \"$uuid\"" -v name="\"$1\":" '
        index($0, uuid) { found = 1 }
        found == 1 && $1 == name { gsub(/[",]/, "", $2); print $2; found = 2 }'
}

# Prints why the GPU must be left alone, if it must.
objection() {
    local processes state
    if ! processes=$(query "$uuid" --query-compute-apps=pid); then
        echo "nvidia-smi cannot list its processes"
    elif [ -n "$processes" ]; then
        echo "it is busy with process ${processes//$'\n'/, }"
    else
        state=$(field state)
        [[ $state == idle || $state == pinned ]] || echo "gpumode status shows it as ${state:-unknown}"
    fi
}

# validate only complains of a file that others can write, so any complaint counts.
validate() {
    local complaint
    complaint=$(gpumode "$@" validate 2>&1 >/dev/null) || complaint=${complaint:-no answer}
    [ -z "$complaint" ] || refuse "the configuration cannot be used: $complaint"
}

# Most sites let no user ask for a cap, and leave accounting off. So the proofs run on a copy of the
# site's configuration, whose last section turns both on for this host.
copy_configuration() {
    local host
    validate ${config:+--config "$config"}
    config=${config:-/etc/gpumode/config.toml}
    host=$(uname -n)
    {
        [ ! -e "$config" ] || cat "$config"
        printf '\n[node."%s,%s"]\n' "${host%%.*}" "$JOB"
        printf '%s\n' "observe = false" "policy.power_watts = [1, 100000]" "usage.accounting = true"
    } >"$scratch/config.toml"
    options+=(--config "$scratch/config.toml")
    validate
}

# put_back SETTING: with nvidia-smi.
put_back() {
    local value=${original[$1]} switch=0
    [ "$value" != Enabled ] || switch=1
    case $1 in
    persistence_mode) smi -i "$uuid" -pm $switch ;;
    compute_mode) smi -i "$uuid" -c "${value^^}" ;;
    power.limit) smi -i "$uuid" -pl "$value" ;;
    accounting.mode) smi -i "$uuid" -am $switch ;;
    esac >/dev/null
    [ "$(now "$1")" = "$value" ] || echo "$uuid does NOT have $1 back at $value" >&2
}

is_back() { [ "$(now "$1")" = "${original[$1]}" ]; }

# On any exit. If gpumode cannot put the GPU back, nvidia-smi does, unless a job has taken it.
restore() {
    local status=$? setting
    trap '' HUP INT QUIT TERM PIPE
    is_back persistence_mode || put_back persistence_mode
    gpumode epilog --scheduler manual --job "$JOB"
    for setting in "${SETTINGS[@]}"; do
        if ! is_back "$setting" && [ "$(field state)" != held ]; then
            put_back "$setting"
            status=1
        fi
    done
    rm -rf "$scratch"
    exit $status
}

# begin PROOF REQUEST [OPTION...]: starts the proof's job, or says why it cannot.
begin() {
    local why prolog=(prolog --scheduler manual --job "$JOB" --gpus "$uuid" --request "${@:2}")
    why=$(objection)
    [ -z "$why" ] || { skip "$1: $why" && return 1; }
    # Only a refusal that is known beforehand is the site's choice. A later one is a failure.
    why=$(gpumode "${prolog[@]}" --dry-run 2>&1 >/dev/null)
    [ $? != 3 ] || { skip "$1: this site's policy or set-up does not allow it: $why" && return 1; }
    gpumode "${prolog[@]}" && return
    fail "$1: the prolog failed"
    end "$1"
    return 1
}

# end PROOF
end() {
    local setting is_restored=1
    gpumode epilog --scheduler manual --job "$JOB" || fail "$1: the epilog failed"
    for setting in "${SETTINGS[@]}"; do
        is_back "$setting" && continue
        fail "after $1: nvidia-smi shows $setting $(now "$setting"), not ${original[$setting]}"
        is_restored=0
    done
    [ $is_restored = 0 ] || pass "after $1: nvidia-smi shows every setting as it was"
}

# check PROOF SETTING EXPECTED
check() {
    local found
    found=$(now "$2")
    if [ "${found%.00}" = "$3" ]; then
        pass "$1: nvidia-smi shows $2 $found"
    else
        fail "$1: nvidia-smi shows $2 ${found:-nothing}, not $3"
    fi
}

# A pipe folder that does not exist keeps any MPS daemon out of it.
cuda() {
    CUDA_VISIBLE_DEVICES=$uuid CUDA_MPS_PIPE_DIRECTORY=${pipe_folder:-/nonexistent} \
        timeout --foreground "$PATIENCE" "${PYTHON:-python3}" "$CUDA_CLIENT" "$@" 2>&1
}

# check_contexts PROOF HOW-MANY [VERDICT-IF-CUDA-FAILS]
check_contexts() {
    local opened
    if ! opened=$(cuda contexts 2) || [[ $opened != [012] ]]; then
        "${3:-skip}" "$1: no CUDA context could be tried: ${opened:-no answer}"
        return
    fi
    has_cuda=1
    if [ "$opened" = "$2" ]; then
        pass "$1: $opened of 2 processes got a CUDA context"
    else
        fail "$1: $opened of 2 processes got a CUDA context, and $2 should"
    fi
}

# prove_mode MODE NVIDIA-SMI'S-NAME CONTEXTS
prove_mode() {
    begin "$1" "gpu_mode=$1" || return
    check "$1" compute_mode "$2"
    check_contexts "$1" "$3"
    end "$1"
}

prove_cap() {
    local least watts
    least=$(now power.min_limit)
    is_number "$least" || { skip "cap: the card has no power limit to set" && return; }
    # The lowest cap is below any ceiling of the site's, but it must differ from the present limit.
    watts=$((${least%.*} + 1))
    [ $watts != "${original[power.limit]%.*}" ] || watts=$((watts - 1))
    begin cap "gpu_power=$watts" || return
    check cap power.limit $watts
    check cap enforced.power.limit $watts
    end cap
}

# check_figure REPORT NAME LEAST
check_figure() {
    local value reason
    value=$(sed -En "s/.*\"$2\":([0-9.]+).*/\1/p" <<<"$1")
    reason=$(sed -En "s/.*\"$2\":\"([^\"]*)\".*/\1/p" <<<"$1")
    if [ -n "$value" ] && [ "${value%.*}" -ge "$3" ]; then
        pass "accounting: the report has $2 $value"
    elif [[ $reason == unsupported || $reason == "pid namespace" ]]; then
        skip "accounting: $2 cannot be known here: $reason"
    else
        fail "accounting: the report has $2 ${value:-unknown}${reason:+ ($reason)}, not $3 or more"
    fi
}

prove_accounting() {
    local trouble report
    [[ ${original[accounting.mode]} == *abled ]] || { skip "accounting: the card has none" && return; }
    [ "${original[persistence_mode]}" != Disabled ] ||
        { skip "accounting: it needs persistence mode" && return; }
    begin accounting gpu_mode=exclusive || return
    check accounting accounting.mode Enabled
    if ! trouble=$(cuda work $WORK_MIB); then
        skip "accounting: no CUDA kernel could be run: ${trouble:-no answer}"
        end accounting
        return
    fi
    end accounting
    report=$(gpumode usage --job "$JOB" --json)
    check_figure "$report" processes 1
    check_figure "$report" busy_percent 1
    check_figure "$report" peak_memory_bytes $((WORK_MIB << 20))
    check_figure "$report" energy_joules 1
}

# Two processes can have a context on an exclusive GPU only through the daemon.
prove_mps() {
    local pipe_folder why verdict=skip
    begin mps gpu_mps=yes --user "$(id -un)" || return
    pipe_folder=$(eval "$(gpumode job-env --job "$JOB")" && echo "${CUDA_MPS_PIPE_DIRECTORY:-}")
    [ $has_cuda = 0 ] || verdict=fail
    check mps compute_mode Exclusive_Process
    check_contexts mps 2 $verdict
    end mps
    why=$(objection)
    [ ! -e "$pipe_folder" ] || why="the daemon's folder is left"
    if [ -z "$why" ]; then pass "after mps: nothing is left on the GPU"; else fail "after mps: $why"; fi
}

# The processes that have the GPU's device file open.
clients() {
    find /proc/[0-9]*/fd -lname "/dev/nvidia$(field minor)" 2>/dev/null | cut -d/ -f3 | sort -nu | xargs
}

# A hook exits before its job starts, so the mode must last while nothing has the GPU open.
prove_mode_lasts() {
    local persistence others setting
    begin "last client" gpu_mode=exclusive || return
    [ -z "$drops_persistence" ] || smi -i "$uuid" -pm 0 >&2
    persistence=$(now persistence_mode)
    others=$(clients)
    if [[ -n $drops_persistence && $persistence == Enabled ]]; then
        skip "last client: persistence mode could not be turned off"
    elif [[ -n $others && $persistence != Enabled ]]; then
        skip "last client: process $others keeps the GPU open"
    else
        # Nothing shows when the driver has let go of a GPU, since to look is to wake it.
        [ "$persistence" = Enabled ] || sleep 3
        check "last client, persistence mode $persistence" compute_mode Exclusive_Process
    fi
    # What the driver forgot when this script turned persistence mode off is not gpumode's to restore.
    if ! is_back persistence_mode; then
        for setting in persistence_mode power.limit accounting.mode; do
            is_back $setting || put_back $setting
        done
    fi
    end "last client"
}

[[ $# -gt 0 && $1 != -* ]] ||
    refuse "usage: verify-node.sh GPU [--without-persistence] [gpumode's options]"
gpu=$1 options=() config='' drops_persistence=''
while shift && [ $# -gt 0 ]; do
    case $1 in
    --without-persistence) drops_persistence=yes ;;
    --config=*) config=${1#*=} ;;
    --config)
        [ -n "${2:-}" ] || refuse "--config needs a file"
        config=$2 && shift
        ;;
    *) options+=("$1") ;;
    esac
done
unset CUDA_VISIBLE_DEVICES CUDA_MPS_PIPE_DIRECTORY pipe_folder
uuid=$(query "$gpu" --query-gpu=uuid)
[[ $uuid =~ ^GPU-[0-9a-f-]+$ ]] || refuse "nvidia-smi does not know $gpu as one GPU: $uuid"
scratch=$(mktemp -d) || refuse "cannot make a temporary folder"
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT QUIT TERM PIPE
copy_configuration
why=$(objection)
[ -z "$why" ] || refuse "leaving $uuid alone: $why"
for setting in "${SETTINGS[@]}"; do
    original[$setting]=$(now "$setting") || refuse "nvidia-smi cannot read $setting"
done
[[ ${original[compute_mode]} =~ ^(Default|Exclusive_Process|Prohibited)$ ]] ||
    refuse "$uuid has no compute mode to go back to: ${original[compute_mode]}"

trap restore EXIT
echo "Verifying ${uuid:0:12}, which is in mode ${original[compute_mode]}, as job $JOB."
prove_mode shared Default 2
prove_mode exclusive Exclusive_Process 1
prove_mode prohibited Prohibited 0
prove_cap
prove_accounting
prove_mps
prove_mode_lasts

if [ $failed = 1 ]; then
    echo "FAILED"
    exit 1
elif [ $skipped = 1 ]; then
    echo "NOT PROVEN: some checks were skipped"
    exit 3
fi
echo "All passed."
