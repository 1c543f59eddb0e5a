#!/bin/bash
# Stands in for nvidia-smi on a simulated node of one GPU. It reads and writes $NODE/node.json itself.
#
# Files in $NODE make the node misbehave: `busy` has the ids of processes on the GPU, `enforced` has
# the limit that the card goes by, and with `forgets` the mode is lost with persistence mode.
# `--ran-kernel` is no option of nvidia-smi. The stand-in for CUDA calls it.
cd "$NODE" || exit
[ "$2" = 0 ] || [ "$2" = "$UUID" ] || { echo No devices were found && exit 6; }

value() { [[ $(<node.json) =~ \"$1\":\ ?\"?([a-z0-9]+) ]] && echo "${BASH_REMATCH[1]}"; }
switch() { if [ "$(value "$1")" = true ]; then echo Enabled; else echo Disabled; fi; }
set_value() { sed -Ei "s/\"$1\": ?\"?[a-z0-9]+\"?/\"$1\": $2/" node.json; }
as_boolean() { if [ "$1" = 1 ]; then echo true; else echo false; fi; }

case $3 in
--query-gpu=uuid) echo "$UUID" ;;
--query-compute-apps=pid) [ ! -e busy ] || cat busy ;;
--query-gpu=compute_mode)
    value mode | sed 's/shared/Default/; s/exclusive/Exclusive_Process/; s/prohibited/Prohibited/'
    ;;
--query-gpu=persistence_mode) switch persistence ;;
--query-gpu=accounting.mode) switch on ;;
--query-gpu=power.limit) echo "$(value limit).00" ;;
--query-gpu=power.min_limit) echo 200.00 ;;
--query-gpu=enforced.power.limit) echo "$(cat enforced 2>/dev/null || value limit).00" ;;
-c) [ "$4" = EXCLUSIVE_PROCESS ] && set_value mode '"exclusive"' ;;
-pl) set_value limit "${4%.00}" ;;
-am)
    # The simulator leaves accounting out of the file while it is off.
    value on >/dev/null || sed -Ei 's/"minor":/"accounting": {"on": false}, &/' node.json
    set_value on "$(as_boolean "$4")"
    ;;
-pm)
    set_value persistence "$(as_boolean "$4")"
    [ "$4" = 0 ] || exit 0
    set_value limit 700
    set_value on false
    [ ! -e forgets ] || set_value mode '"shared"'
    ;;
--ran-kernel)
    set_value energy_millijoules $(($(value energy_millijoules) + 300000))
    record="\"pid\": 7, \"start_microseconds\": $(date +%s%6N), \"milliseconds\": 3000"
    sed -i "s/\"records\": \[\]/\"records\": [{$record, \"busy_percent\": 99, \"peak_mib\": $4}]/" node.json
    ;;
*) echo "unknown option $3" >&2 && exit 2 ;;
esac
