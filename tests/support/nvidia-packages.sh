#!/bin/sh
# nvidia-packages.sh DIR
#
# Unpacks NVIDIA's NVML, MPS programs and CUDA library into DIR, from the non-free section of the
# Debian mirror that apt uses. Nothing is installed, since those packages pull in a kernel module. Needs an
# earlier `apt-get update`. A finished DIR is kept.
set -eu
dir=${1:?usage: $0 DIR}
[ ! -e "$dir" ] || exit 0
mkdir -p "$(dirname "$dir")"
scratch=$(mktemp -d "$(realpath "$dir").XXXXXX")
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"
mkdir -p lists/partial
# shellcheck disable=SC2016 # apt expands them
apt-get indextargets --format 'deb $(REPO_URI) $(CODENAME) non-free' 'Origin: Debian' 'Label: Debian' |
    head -n 1 >sources.list
own_apt() {
    apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch" -o APT::Sandbox::User=root "$@"
}
own_apt update
own_apt download libnvidia-ml1 nvidia-cuda-mps libcuda1
for package in *.deb; do dpkg-deb -x "$package" unpacked; done
mv -T unpacked "${scratch%.*}"
