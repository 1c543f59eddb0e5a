#!/bin/bash
# on-slurm.sh host|SUITE [FILTER...] [--skip FILTER]...
#
# Runs the Slurm cluster tests on the installed Slurm, or on that of a Debian suite such as trixie.
# A test that cannot run there is listed as SKIPPED. The status is 77 if the suite cannot be had.
#
#   GPUMODE_ROOTS      where the suites' roots are kept (default /var/tmp/gpumode-roots)
#   GPUMODE            the binary to test, such as the release (default: the debug build)
#   RUST_TEST_THREADS  how many clusters run at once
set -euo pipefail
cd "$(dirname "$0")/../.."
suite=${1:?usage: $0 host|SUITE [FILTER...]}
shift

in_root=(env)
if [ "$suite" != host ]; then
    packages=(slurmctld slurmd slurm-client munge slurmdbd mariadb-server libslurm-dev gcc libc6-dev
        make iproute2 procps hostname mount libfuse3-dev python3 slurm-wlm-rsmi-plugin librocm-smi-dev)
    [ "$suite" = trixie ] || packages+=(amd-smi)
    # Each list has its own root, so that a checkout with another list does not remove one in use.
    root=${GPUMODE_ROOTS:-/var/tmp/gpumode-roots}/$suite-$(cksum <<<"${packages[*]}" | cut -d ' ' -f 1)
    if ! tests/cluster/debian-root.sh "$suite" "$root" "${packages[@]}"; then
        echo "SKIPPED: the Slurm cluster tests on Debian $suite, whose root could not be made"
        exit 77
    fi
    in_root=(tests/cluster/in-root.sh "$root")
fi
release=$("${in_root[@]}" slurmd -V | grep -oE '[0-9]+\.[0-9]+' | head -n 1)

cargo build --locked --examples
binary=$(cargo test --locked --test cluster --no-run --message-format=json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\/cluster-[^"]*\)".*/\1/p')
matching=$("$binary" --ignored --list "$@" | sed -n 's/^\(slurm::.*\): test$/\1/p')
[ -n "$matching" ] || { echo "no Slurm test matches: $*" >&2; exit 2; }

tests=()
for name in $matching; do
    if [[ $name =~ since_([0-9]+)_([0-9]+) && $release < ${BASH_REMATCH[1]}.${BASH_REMATCH[2]} ]]; then
        echo "SKIPPED on Slurm $release, which is too old: $name"
    elif [[ $name =~ before_([0-9]+)_([0-9]+) && ! $release < ${BASH_REMATCH[1]}.${BASH_REMATCH[2]} ]]; then
        echo "SKIPPED on Slurm $release, which is too new: $name"
    elif [[ $name == *cgroups* ]] && ! grep -q :devices: /proc/self/cgroup; then
        echo "SKIPPED without cgroup v1: $name"
    else
        tests+=("$name")
    fi
done
[ ${#tests[@]} -gt 0 ] || exit 0
echo "Slurm $release ($suite)"
exec "${in_root[@]}" "$binary" --ignored --exact "${tests[@]}"
