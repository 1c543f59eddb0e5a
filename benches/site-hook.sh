#!/bin/sh
# A prolog or epilog that checks health and records usage as sites' scripts do, with one start of the
# driver for each question. Each question covers all of the job's GPUs.
#
# site-hook.sh TOOLS LIBRARY KERNEL_LOG prolog|epilog INDEX...
set -eu
tools=$1 library=$2 kernel_log=$3 stage=$4
shift 4

case $stage in
prolog) mode=0 own="temperature accounting_on" ;;
*) mode=3 own="accounts accounting_off" ;;
esac
for query in recovery_action remapped_rows retired_pages time_slowed ecc_corrected ecc_uncorrected \
    sram slowdown fabric processes energy $own; do
    "$tools/query" "$library" "$query" "$@"
done
if grep -q 'NVRM: Xid' "$kernel_log"; then
    exit 1
fi
"$tools/floor" "$library" "$mode" "$@"
