#!/bin/bash
# A throw-away Grid Engine cell of one host, from Debian's gridengine-master, gridengine-exec and
# gridengine-client. It is used as sandbox.sh says.
#
# DIR also holds etc/admin_user, and gpumode's etc/complexes and etc/queue.
set -euo pipefail
DIR=$1
shift
VARIABLES=("SGE_ROOT=$DIR/root" SGE_CELL=default SGE_QMASTER_PORT=16444 SGE_EXECD_PORT=16445)
# shellcheck source=tests/cluster/sandbox.sh
. "$(dirname "$0")/sandbox.sh"

NODE=node1
LIB=/usr/lib/gridengine
SHARE=/usr/share/gridengine

retry() {
    for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done
    echo "gave up waiting for: $*" >&2
    return 1
}

# load FLAG: changes a qconf object to standard input.
load() {
    cat >"$DIR/run/object"
    qconf "$1" "$DIR/run/object"
}

create_cell() {
    local admin common=$DIR/root/default/common
    admin=$(cat "$DIR/etc/admin_user")
    mkdir -p "$common" "$DIR"/spool/{db,qmaster,execd}
    for folder in bin lib util utilbin; do ln -s "/var/lib/gridengine/$folder" "$DIR/root/"; done
    sed -E "s|^(admin_user +).*|\1$admin|
            s|^(spooling_params +).*|\1$DIR/spool/db|
            s|^(qmaster_spool_dir +).*|\1$DIR/spool/qmaster|" \
        $SHARE/default-bootstrap >"$common/bootstrap"
    sed -E "s|^(execd_spool_dir +).*|\1$DIR/spool/execd|
            s|^(mailer +).*|\1/bin/true|
            s|^(load_report_time +).*|\100:00:02|" \
        $SHARE/default-configuration >"$DIR/etc/global"
    echo $NODE >"$common/act_qmaster"
    chown -R "$admin:" "$DIR/root" "$DIR/spool"
    ln -s "$DIR/spool/qmaster/messages" "$DIR/log/qmaster"
    ln -s "$DIR/spool/execd/$NODE/messages" "$DIR/log/execd"

    local as_admin=(setpriv --reuid "$admin" --regid "$admin" --clear-groups)
    "${as_admin[@]}" $LIB/spoolinit berkeleydb libspoolb "$DIR/spool/db" init
    "${as_admin[@]}" $LIB/spooldefaults configuration "$DIR/etc/global"
    "${as_admin[@]}" $LIB/spooldefaults complexes $SHARE/util/resources/centry
    "${as_admin[@]}" $LIB/spooldefaults usersets $SHARE/util/resources/usersets
    "${as_admin[@]}" $LIB/spooldefaults managers "$admin"
}

start_cell() {
    hostname $NODE
    # The node's name must be the first name of its address.
    echo "127.0.0.1 $NODE localhost" >/etc/hosts
    mkdir -m 1777 "$DIR/tmp"
    create_cell
    sge_qmaster
    retry qconf -sh
    qconf -as $NODE
    qconf -ssconf | sed -E 's/^(schedule_interval +).*/\10:0:1/
        s/^(flush_(submit|finish)_sec +).*/\11/
        s/^(job_load_adjustments +).*/\1NONE/' | load -Msconf
    { qconf -sc && cat "$DIR/etc/complexes"; } | load -Mc
    printf '%s\n' "pe_name smp" "slots 99" "user_lists NONE" "xuser_lists NONE" \
        "start_proc_args NONE" "stop_proc_args NONE" "allocation_rule \$pe_slots" \
        "control_slaves TRUE" "job_is_first_task FALSE" "urgency_slots min" \
        "accounting_summary FALSE" "qsort_args NONE" | load -Ap
    # As on a node whose root may not raise a hard limit, so that the tests are the same anywhere.
    setpriv --bounding-set -sys_resource sge_execd
    retry qconf -se $NODE
    qconf -mattr exechost complex_values gpu=4,gpu_mode=unset,gpu_power=unset,gpu_mps=unset $NODE
    qconf -sq | sed -E "/^(prolog|epilog) /d
        s/^(qname +).*/\1gpu.q/
        s/^(hostlist +).*/\1$NODE/
        s/^(slots +).*/\116/
        s/^(pe_list +).*/\1smp/
        s/^(load_thresholds +).*/\1NONE/
        s|^(shell +).*|\1/bin/sh|
        s|^(tmpdir +).*|\1$DIR/tmp|" | cat - "$DIR/etc/queue" | load -Aq
    retry sh -c '! qselect -qs u && qselect -q gpu.q'
}

start_daemons() {
    start_cell >"$DIR/log/start" 2>&1
}

dispatch "$@"
