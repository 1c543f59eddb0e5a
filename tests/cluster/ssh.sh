#!/bin/bash
# Two hosts, from Debian's openssh-server, openssh-client and sudo. It is used as sandbox.sh says:
# commands run on the host head, and root and alice can log in to n2, whose /etc/gpumode is DIR/n2.
#
# DIR also holds etc/sudoers, which is installed for a group gpuops that has alice.
set -euo pipefail
DIR=$1
shift
VARIABLES=()
# shellcheck source=tests/cluster/sandbox.sh
. "$(dirname "$0")/sandbox.sh"

make_keys() {
    mkdir "$DIR/keys"
    for key in host root alice; do
        ssh-keygen -q -t ed25519 -N '' -f "$DIR/keys/$key"
    done
    chown alice "$DIR/keys/alice"
    echo "n2 $(cat "$DIR/keys/host.pub")" >"$DIR/keys/known_hosts"
    # Whatever the name, it leads to this sshd, and the computer's own keys stay out of it.
    cat >"$DIR/etc/ssh_config" <<CONF
HostName 127.0.0.1
IdentityFile $DIR/keys/%u
IdentitiesOnly yes
GlobalKnownHostsFile /dev/null
UserKnownHostsFile $DIR/keys/known_hosts
Host n2
    HostKeyAlias n2
CONF
}

start_n2() {
    hostname n2
    mount --bind "$DIR/n2" /etc/gpumode
    make_private_state
    mkdir /run/sshd
    cat >"$DIR/etc/sshd_config" <<CONF
ListenAddress 127.0.0.1
HostKey $DIR/keys/host
AuthorizedKeysFile $DIR/keys/%u.pub
PidFile $DIR/run/sshd.pid
Banner $DIR/etc/banner
StrictModes no
CONF
    echo "Welcome to n2" >"$DIR/etc/banner"
    /usr/sbin/sshd -f "$DIR/etc/sshd_config" -E "$DIR/log/sshd"
}

start_daemons() {
    hostname head
    echo "127.0.0.1 localhost head n2" >/etc/hosts
    # sshd turns away an account that is locked.
    printf '%s:*:20000:0:99999:7:::\n' root alice >/etc/shadow
    echo "gpuops:x:$((ALICE + 2)):alice" >>/etc/group
    install -m 440 "$DIR/etc/sudoers" /etc/sudoers.d/gpumode
    # Nobody reads the log's socket meanwhile, and sudo would wait once it is full.
    (umask 337 && echo 'Defaults !syslog, !pam_session, !mailerpath' >/etc/sudoers.d/quiet)
    make_keys
    unshare --mount --uts bash "$0" "$DIR" start-n2
    until [ -s "$DIR/run/sshd.pid" ]; do sleep 0.05; done
}

case ${1:-} in
start-n2) start_n2 ;;
*) dispatch "$@" ;;
esac
