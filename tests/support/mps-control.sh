#!/bin/bash
# Stands in for nvidia-cuda-mps-control, as NVIDIA's MPS guide describes it:
#
#   -d          start a daemon for the GPUs in CUDA_VISIBLE_DEVICES, with its pipe and pid file in
#               CUDA_MPS_PIPE_DIRECTORY and its log in CUDA_MPS_LOG_DIRECTORY
#   (nothing)   pass the commands on standard input to that daemon
#
# The guide has no `client`. It plays a CUDA program: it has the daemon start a server, and prints
# the GPUs it would get, counting within the daemon's set.
#
# Under the name nvidia-cuda-mps-server it plays the server, which the daemon looks for on its PATH.
#
# Files beside this one make it misbehave: mps-fails, mps-hangs, and mps-is-deaf (to quit and TERM).
[[ $0 != *-server ]] || exec sleep 600
pipe=${CUDA_MPS_PIPE_DIRECTORY:-/tmp/nvidia-mps}
here=$(dirname "$0")

is_running() {
    [ -p "$pipe/control" ] && grep -q VmSize "/proc/$(cat "$pipe/nvidia-cuda-mps-control.pid")/status"
}

find_daemon() {
    is_running 2>/dev/null || { echo "Cannot find MPS control daemon process" >&2 && exit 1; }
}

serve() {
    local command server=
    [ ! -e "$here/mps-is-deaf" ] || trap '' TERM
    mkfifo "$pipe/control"
    exec <>"$pipe/control"
    echo "uid=$(id -u) groups=$(id -G) gpus=$CUDA_VISIBLE_DEVICES" >"$CUDA_MPS_LOG_DIRECTORY/control.log"
    echo "$CUDA_VISIBLE_DEVICES" >"$pipe/gpus"
    echo $$ >"$pipe/nvidia-cuda-mps-control.pid"
    # The time limits only keep a failed test from leaving these behind.
    while read -r -t 600 command; do
        if [ "$command" = connect ] && [ -z "$server" ]; then
            if command -v nvidia-cuda-mps-server; then
                nvidia-cuda-mps-server &
                server=$!
            fi
            echo "${server:-none}" >"$pipe/server.pid"
        elif [ "$command" = quit ] && [ ! -e "$here/mps-is-deaf" ]; then
            break
        fi
    done
    [ -z "$server" ] || kill "$server"
    rm -f "$pipe/control" "$pipe/nvidia-cuda-mps-control.pid"
}

client() {
    local served name
    find_daemon
    echo connect >"$pipe/control"
    until [ -s "$pipe/server.pid" ]; do sleep 0.02; done
    ! grep -q none "$pipe/server.pid" || { echo "the server did not start" >&2 && exit 1; }
    IFS=, read -ra served <"$pipe/gpus"
    for name in $(echo "${CUDA_VISIBLE_DEVICES:-${served[*]}}" | tr , ' '); do
        [[ $name == GPU-* ]] || name=${served[name]:-none}
        [[ " ${served[*]} " == *" $name "* ]] || { echo "no such device" >&2 && exit 1; }
        echo "$name"
    done
}

case ${1:-} in
-d)
    if [ -e "$here/mps-fails" ]; then echo "Failed to create the control socket" >&2 && exit 1; fi
    if [ -e "$here/mps-hangs" ]; then exec sleep 600; fi
    if is_running; then echo "An instance of this daemon is already running" >&2 && exit 1; fi
    setsid "$0" serve </dev/null >/dev/null 2>&1 &
    until [ -s "$pipe/nvidia-cuda-mps-control.pid" ]; do sleep 0.02; done
    ;;
serve | client) "$1" ;;
*) find_daemon && cat >"$pipe/control" ;;
esac
