#!/bin/bash
# Proves on one idle GPU that each compute mode takes effect, and that gpumode puts the GPU back.
# Run it as root on a drained node:
#
#   verify-node.sh GPU [gpumode's options, such as --config FILE]
#
# GPU is an index, a UUID or a PCI id, as for nvidia-smi -i. GPUMODE and PYTHON choose those
# programs. Exit status: 0 all passed, 1 something failed, 2 it did not begin, 3 nothing failed,
# but something was skipped.
set -uo pipefail

JOB=verify-node-$$
PATIENCE=60
failed=0
skipped=0

# Opens a context, holds it, and has the next process try. It prints how many were opened, or else
# why it cannot tell: only a refusal by the compute mode counts as "no".
PROBE='
import ctypes, subprocess, sys
REFUSALS = (46, 101, 216)  # device unavailable, invalid device, context already in use
source, wanted = sys.argv[1], int(sys.argv[2])
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    sys.exit(str(error))
device, context = ctypes.c_int(), ctypes.c_void_p()
error = cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), 0)
if error:
    sys.exit("CUDA does not start (error %d)" % error)
error = cuda.cuCtxCreate_v2(ctypes.byref(context), 0, device)
if error in REFUSALS:
    print(0)
elif error:
    sys.exit("no context, for another reason than the mode (CUDA error %d)" % error)
elif wanted == 1:
    print(1)
else:
    others = subprocess.run([sys.executable, "-c", source, source, "1"], stdout=subprocess.PIPE)
    if others.returncode:
        sys.exit(1)
    print(1 + int(others.stdout))
'

pass() { echo "PASS     $*"; }
fail() { failed=1 && echo "FAIL     $*"; }
skip() { skipped=1 && echo "SKIPPED  $*"; }
refuse() {
    echo "verify-node.sh: $*" >&2
    exit 2
}

gpumode() { command "${GPUMODE:-gpumode}" ${options[@]+"${options[@]}"} "$@"; }
smi() { timeout --foreground "$PATIENCE" nvidia-smi "$@"; }
query() { smi -i "$1" "$2" --format=csv,noheader; }
mode_now() { query "$uuid" --query-gpu=compute_mode; }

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

# On any exit. If gpumode cannot put the GPU back, nvidia-smi does, unless a job has taken it.
restore() {
    trap '' HUP INT TERM PIPE
    gpumode epilog --scheduler manual --job "$JOB"
    if [ "$(mode_now)" != "$original" ] && [ "$(field state)" != held ]; then
        smi -i "$uuid" -c "${original^^}" >&2
        [ "$(mode_now)" = "$original" ] || echo "$uuid is NOT back in mode $original" >&2
        exit 1
    fi
}

# check_contexts MODE HOW-MANY
check_contexts() {
    local opened
    # A pipe folder that does not exist keeps any MPS daemon out of it.
    if ! opened=$(CUDA_VISIBLE_DEVICES=$uuid CUDA_MPS_PIPE_DIRECTORY=/nonexistent \
        timeout --foreground "$PATIENCE" "${PYTHON:-python3}" -c "$PROBE" "$PROBE" 2 2>&1) ||
        [[ $opened != [012] ]]; then
        skip "$1: no CUDA context could be tried: ${opened:-no answer}"
    elif [ "$opened" = "$2" ]; then
        pass "$1: $opened of 2 processes got a CUDA context"
    else
        fail "$1: $opened of 2 processes got a CUDA context, and $2 should"
    fi
}

# check_mode WHEN EXPECTED
check_mode() {
    local found
    found=$(mode_now)
    if [ "$found" = "$2" ]; then
        pass "$1: nvidia-smi shows $found"
    else
        fail "$1: nvidia-smi shows ${found:-nothing}, not $2"
    fi
}

# verify MODE NVIDIA-SMI'S-NAME CONTEXTS
verify() {
    local why
    why=$(objection)
    if [ -n "$why" ]; then
        skip "$1: $why"
        return
    fi
    gpumode prolog --scheduler manual --job "$JOB" --gpus "$uuid" --request "gpu_mode=$1"
    case $? in
    0)
        check_mode "$1" "$2"
        check_contexts "$1" "$3"
        ;;
    3) skip "$1: this site's policy does not allow it" ;;
    *) fail "$1: the prolog failed" ;;
    esac
    gpumode epilog --scheduler manual --job "$JOB" || fail "$1: the epilog failed"
    check_mode "after $1" "$original"
}

[[ $# -gt 0 && $1 != -* ]] || refuse "usage: verify-node.sh GPU [gpumode's options]"
options=("${@:2}")
uuid=$(query "$1" --query-gpu=uuid)
[[ $uuid =~ ^GPU-[0-9a-f-]+$ ]] || refuse "nvidia-smi does not know $1 as one GPU: $uuid"
why=$(objection)
[ -z "$why" ] || refuse "leaving $uuid alone: $why"
original=$(mode_now)
[[ $original =~ ^(Default|Exclusive_Process|Prohibited)$ ]] ||
    refuse "$uuid has no compute mode to go back to: $original"

trap restore EXIT
trap 'exit 1' HUP INT TERM PIPE
echo "Verifying $uuid, which is in mode $original."
verify shared Default 2
verify exclusive Exclusive_Process 1
verify prohibited Prohibited 0

if [ $failed = 1 ]; then
    echo "FAILED"
    exit 1
elif [ $skipped = 1 ]; then
    echo "NOT PROVEN: some checks were skipped"
    exit 3
fi
echo "All passed."
