#!/bin/sh
# The prolog or epilog that a careful site would write. It asks all the health and usage questions in
# one start of the driver, and for the processes in a second. It sets nothing.
#
# careful-hook.sh TOOLS LIBRARY KERNEL_LOG prolog|epilog INDEX...
set -eu
tools=$1 library=$2 kernel_log=$3 stage=$4
shift 4

case $stage in
prolog) card=temperature processes=processes ;;
*) card=mode processes=processes,accounts ;;
esac
# NVML gives any number of fields in one call, so one of them stands for all.
"$tools/query" "$library" "recovery_action,ecc_corrected,ecc_uncorrected,sram,slowdown,fabric,energy,$card" "$@"
"$tools/query" "$library" "$processes" "$@"
if grep -q 'NVRM: Xid' "$kernel_log"; then
    exit 1
fi
