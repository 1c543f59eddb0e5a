#!/bin/bash
# Checks what build.sh made. It unpacks the packages in a temporary folder, and installs nothing.
set -euo pipefail
umask 022
# shellcheck source=packaging/release.sh
. "$(dirname "$0")/release.sh"

CONFIGURATION=(/etc/gpumode/config.toml /etc/logrotate.d/gpumode)
REQUIRED=(
    "${CONFIGURATION[@]}"
    /usr/bin/{gpumode,qgpumode,qgpureset}
    /usr/lib/{systemd/system/gpumode-recover.service,tmpfiles.d/gpumode.conf}
    /usr/libexec/gpumode/launcher
    /usr/share/gpumode/hooks/slurm/spank/Makefile
    /usr/share/man/{man8/gpumode.8,man5/gpumode.toml.5,man1/qgpumode.1,man1/qgpureset.1}.gz
    /usr/share/{bash-completion/completions/,zsh/vendor-completions/_}{gpumode,qgpumode,qgpureset}
    /usr/share/fish/vendor_completions.d/{gpumode,qgpumode,qgpureset}.fish
    "/usr/share/doc/$NAME"/{docs/{quick-start.md,site.md,fleet.png},packaging/prometheus-alerts.yml}
    "/usr/share/doc/$NAME"/examples/{verify-node.sh,verify_node_cuda.py}
    "/usr/share/doc/$NAME"/{README.md,CHANGELOG.md,docs/installing.md,LICENSE-MIT,LICENSE-APACHE,copyright}
)

SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT
ROOT=$SCRATCH/deb
GPUMODE=$ROOT/usr/bin/gpumode

# same WHAT FOUND EXPECTED
same() {
    [ "$2" = "$3" ] || fail "$1: found '$2', expected '$3'"
}

unpack() {
    (cd "$DIST" && sha256sum --check --quiet SHA256SUMS)
    mkdir "$SCRATCH"/{rpm,tar}
    dpkg-deb --extract "$DEB" "$ROOT"
    rpm2archive - <"$RPM" | tar -xz -C "$SCRATCH/rpm"
    tar -xzf "$TARBALL" -C "$SCRATCH/tar" --strip-components=1
}

check_binary() {
    local newest others
    newest=$(readelf --version-info "$GPUMODE" | grep -o 'GLIBC_[0-9A-Z_.]*' | sort -V | tail -1)
    same "the glibc floor" "$(printf '%s\n' "$newest" "GLIBC_$GLIBC" | sort -V | tail -1)" \
        "GLIBC_$GLIBC"
    others=$(readelf --dynamic "$GPUMODE" | sed -En '/NEEDED|R(UN)?PATH/s/.*\[(.*)\]/\1/p' |
        sed -E '/^(lib(c|m|dl|rt|util|pthread)|ld-linux[-a-z0-9]*)\.so\.[0-9]$/d')
    same "libraries other than glibc's" "$others" ""
    echo "binary: $(stat -c %s "$GPUMODE") bytes, needs $newest and nothing else"
}

check_launcher() {
    local launcher=$ROOT/usr/libexec/gpumode/launcher
    same "the launcher's dynamic parts" "$(readelf --segments "$launcher" | grep -E 'INTERP|DYNAMIC')" ""
    same "variables behind the launcher" "$("$launcher" /usr/bin/env OWN=1)" OWN=1
}

# Each file's kind, mode, name and link.
list() {
    (cd "$1" && find . -mindepth 1 -printf '%y %m %p %l\n' | sort)
}

check_contents() {
    local path other
    for path in "${REQUIRED[@]}"; do [ -s "$ROOT$path" ] || fail "the deb lacks $path"; done
    diff -r -x __pycache__ -x '*.so' -x '*.o' -x '.?*' hooks "$ROOT/usr/share/gpumode/hooks"
    same "files that others can write" "$(find "$ROOT" ! -type l -perm /022)" ""
    mv "$SCRATCH"/rpm/usr/share/zsh/{site-functions,vendor-completions}
    for other in rpm tar; do
        diff -r --no-dereference "$ROOT" "$SCRATCH/$other"
        diff <(list "$ROOT") <(list "$SCRATCH/$other")
    done
}

check_metadata() {
    local kept
    same "the deb's name" "$(dpkg-deb --field "$DEB" Package)" $NAME
    same "the RPM's name" "$(rpm -qp --qf '%{NAME}' "$RPM")" $NAME
    same "the deb's owners" "$(dpkg-deb --contents "$DEB" | awk '{print $2}' | sort -u)" root/root
    same "the RPM's owners" \
        "$(rpm -qp --qf '[%{FILEUSERNAME}/%{FILEGROUPNAME}\n]' "$RPM" | sort -u)" root/root
    kept=$(printf '%s\n' "${CONFIGURATION[@]}")
    same "the deb's conffiles" "$(dpkg-deb --info "$DEB" conffiles)" "$kept"
    same "the RPM's config(noreplace) files" \
        "$(rpm -qp --qf '[%{FILEFLAGS:fflags} %{FILENAMES}\n]' "$RPM" | sed -n 's/^cn //p')" "$kept"
}

check_manuals() {
    local page name option
    for page in "$ROOT"/usr/share/man/man?/*; do mandoc -T lint -W warning "$page"; done
    # This page alone is not generated.
    page=$(zcat "$ROOT/usr/share/man/man1/qgpumode.1.gz" | sed 's/\\-/-/g')
    for name in qgpumode qgpureset; do
        "$ROOT/usr/bin/$name" --help >"$SCRATCH/help"
        grep -q "$name" "$SCRATCH/help" || fail "$name does not answer to its name"
        while read -r option; do
            grep -qw -- "$option" <<<"$page" || fail "qgpumode(1) lacks $name's $option"
        done < <(grep -E '^ +-' "$SCRATCH/help" | grep -oE ' --?[A-Za-z][a-z-]*')
    done
    page=$(zcat "$ROOT/usr/share/man/man8/gpumode.8.gz")
    for name in $(commands); do
        grep -qx ".SS $name" <<<"$page" || fail "gpumode(8) lacks $name"
    done
}

commands() {
    "$GPUMODE" --help | sed -En '/^For users:/,/^Options:/{ /^  [a-z-]+,/s/,//gp; s/^  ([a-z-]+)  .*/\1/p; }'
}

# offers PROGRAM WORD: bash must complete the start of the word to the word.
offers() {
    # shellcheck disable=SC2016
    bash -c '. "$0"; COMP_WORDS=("$1" "$2") COMP_CWORD=1; "_$1" "$1" "$2" "$1"; printf "%s\n" "${COMPREPLY[@]}"' \
        "$ROOT/usr/share/bash-completion/completions/$1" "$1" "${2%?}" | grep -x -- "$2" >/dev/null ||
        fail "bash does not complete $1 $2"
}

check_completions() {
    local name
    [[ $(commands) == *usage*probe*load-sensor* ]] || fail "the commands were not found in gpumode --help"
    for name in $(commands); do offers gpumode "$name"; done
    offers qgpumode -m
    offers qgpureset -p
}

# A whole job, through the real NVML code, with the simulated library and the packaged configuration.
check_job() {
    local node=$SCRATCH/node
    cargo build --quiet --locked --example nvidia_ml
    "$GPUMODE" --simulate "$node" status >/dev/null
    install -m 644 "$TARGET/debug/examples/libnvidia_ml.so" "$node/libnvidia-ml.so.1"
    printf '%s\n' "spool_dir = '$node/spool'" "history_file = '$node/history.jsonl'" \
        "state_dir = '$node/state'" \
        "nvml_library = '$node/libnvidia-ml.so.1'" "syslog_socket = '$node/none'" |
        cat - "$ROOT/etc/gpumode/config.toml" >"$node/site.toml"

    on_node() { env -i -C / "$GPUMODE" --config "$node/site.toml" "$@"; }
    modes() { sed -n 's/.*"mode": "\(.*\)".*/\1/p' "$node/node.json" | xargs; }
    on_node prolog --job 1 --gpus 1,2 --request gpu_mode=exclusive
    same "modes after the prolog" "$(modes)" "shared exclusive exclusive shared"
    on_node usage --job 1 >/dev/null
    on_node probe >/dev/null
    on_node epilog --job 1
    same "modes after the epilog" "$(modes)" "shared shared shared shared"
    same "records left" "$(find "$node/spool" -name 'GPU-*.json')" ""
}

need cargo dpkg-deb rpm rpm2archive readelf mandoc
[ -d "$DIST" ] || fail "run packaging/build.sh first"
unpack
check_binary
check_launcher
check_contents
check_metadata
check_manuals
check_completions
check_job
echo "packages: all checks passed"
