#!/bin/bash
# Runs the example playbook, with the deb that build.sh made and the example site file. Then it
# follows the manual with that deb. It needs root.
# The host stays as it is: in private namespaces, without a network, all writes go to overlays.
set -euo pipefail
umask 022
script=$(realpath "$0")
# shellcheck source=packaging/release.sh
. "$(dirname "$0")/release.sh"

INSTALLED=/etc/gpumode/config.toml

make_private_root() {
    local folder layer
    mount -t tmpfs -o mode=755 run /run
    for folder in /etc /usr /var/lib /var/cache /var/log; do
        layer=/run/layers$folder
        mkdir -p "$layer"/{upper,work}
        mount -t overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" none "$folder"
    done
    mkdir /run/home
    export HOME=/run/home ANSIBLE_REMOTE_TMP=/run/home/remote LC_ALL=C.UTF-8
}

# Ansible refuses descriptors that do not block, so it gets its own.
play() {
    ansible-playbook --inventory localhost, --connection local examples/playbook.yml \
        -e ansible_python_interpreter=/usr/bin/python3 -e "gpumode_package=$DEB" "$@" \
        </dev/null >/run/played 2>&1
}

# played TEXT
played() {
    grep -qF -- "$1" /run/played || fail "Ansible did not say '$1': $(cat /run/played)"
}

check_playbook() {
    play || fail "the playbook failed: $(cat /run/played)"
    dpkg-query -W $NAME >/dev/null
    cmp examples/site.toml $INSTALLED
    /usr/bin/gpumode validate >/dev/null

    # The mistake is in a section of other hosts, and only the last task has anything to do.
    sed 's/^policy.max_power/policy.max_pwer/' examples/site.toml >/run/bad.toml
    ! play -e gpumode_config=/run/bad.toml || fail "the playbook took a file with a mistake"
    played 'max_pwer'
    played 'changed=0'
    cmp examples/site.toml $INSTALLED
}

# check_as HOST TEXT: what the installed file makes of a simulated node with four GPUs.
check_as() {
    local said
    hostname "$1"
    said=$(/usr/bin/gpumode --config $INSTALLED --simulate "/run/node-$1" check || true)
    [[ $said == *"$2"* ]] || fail "on $1, check said '$said'"
}

# The manual's lines that install, upgrade and remove the package, under a job on a simulated GPU.
check_manual() {
    local node=/run/node-manual lines
    mapfile -t lines < <(sed -n 's/^    n1# \(dpkg .*\)/\1/p' docs/quick-start.md docs/site.md)
    [ ${#lines[@]} = 3 ] || fail "the manual's three dpkg lines were not found"
    typed() { (cd "$DIST" && sh -c "$1" </dev/null >/dev/null); }
    dpkg --purge $NAME >/dev/null 2>&1
    typed "${lines[0]}"
    /usr/bin/gpumode --simulate $node status >/dev/null
    cp "$TARGET/debug/examples/libnvidia_ml.so" $node/libnvidia-ml.so.1
    echo "nvml_library = '$node/libnvidia-ml.so.1'" >$INSTALLED
    /usr/bin/gpumode prolog --job 1 --gpus 0 --request gpu_mode=prohibited
    typed "${lines[1]}"
    [[ $(/usr/bin/gpumode status) == *prohibited*held* ]] || fail "the upgrade has lost a job"
    typed "${lines[2]}"
    ! grep -q prohibited $node/node.json || fail "removing the package has left a GPU changed"
}

if [ "${1:-}" != private ]; then
    need ansible-playbook unshare
    [ -f "$DEB" ] || fail "run packaging/build.sh first"
    cargo build --quiet --locked --example nvidia_ml
    exec unshare --mount --net --uts "$script" private
fi
make_private_root
check_playbook
check_as h100-01 "shows 4 of 8 GPUs"
check_as shard01 "GPUMODE OK"
check_as cpu001 "GPUMODE OK"
check_manual
echo "playbook: all checks passed"
