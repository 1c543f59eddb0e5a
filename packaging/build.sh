#!/bin/bash
# Builds the release, and from it a tarball, a deb and an RPM in target/dist. Needs no root.
set -euo pipefail
umask 022
# shellcheck source=packaging/release.sh
. "$(dirname "$0")/release.sh"

ZIG_TOOLS=(cargo-zigbuild==0.24.1 ziglang==0.17.1)
PACKAGER=${PACKAGER:-gpumode project}
TRIPLE=$MACHINE-unknown-linux-gnu
CRATES=${CARGO_HOME:-$HOME/.cargo}/registry/src
WORK=$TARGET/packaging
TREE=$WORK/tree
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# Zig links against an old glibc, whichever this machine has.
build_binary() {
    local venv=$TARGET/zigbuild
    if [ "$(cat "$venv/installed" 2>/dev/null)" != "${ZIG_TOOLS[*]}" ]; then
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet "${ZIG_TOOLS[@]}"
        echo "${ZIG_TOOLS[*]}" >"$venv/installed"
    fi
    # Panic messages would name the builder's home.
    PATH=$venv/bin:$PATH CARGO_ENCODED_RUSTFLAGS="--remap-path-prefix=$CRATES=crates" \
        cargo zigbuild --locked --release --bin gpumode --target "$TRIPLE.$GLIBC"
}

# put FILE PLACE
put() {
    install -D -m 644 "$1" "$TREE/$2"
}

# put_folder FOLDER PLACE: without what a build or a test has left in it.
put_folder() {
    mkdir -p "$TREE/$2"
    tar -c -C "$1" --exclude=__pycache__ --exclude='*.so' --exclude='*.o' --exclude='.[!/]*' . |
        tar -x -C "$TREE/$2" --no-same-owner
}

stage_program() {
    install -D "$TARGET/$TRIPLE/release/gpumode" "$TREE/usr/bin/gpumode"
    ln -s gpumode "$TREE/usr/bin/qgpumode"
    ln -s gpumode "$TREE/usr/bin/qgpureset"
    put_folder hooks usr/share/gpumode/hooks
    put_folder hooks/systemd usr/lib/systemd/system
    put packaging/config.toml etc/gpumode/config.toml
    put packaging/logrotate etc/logrotate.d/gpumode
    put packaging/tmpfiles usr/lib/tmpfiles.d/gpumode.conf
    mkdir -p "$TREE"/var/{lib,log}/gpumode
}

# The binary carries the launcher. setup takes only plain paths, which the checkout's may not be.
stage_launcher() {
    local scratch
    scratch=$(mktemp -d)
    cp "$TREE/usr/bin/gpumode" "$scratch"
    "$scratch/gpumode" setup gridengine --dir "$scratch/hooks" >/dev/null
    install -D "$scratch/hooks/gridengine/launcher" "$TREE/usr/libexec/gpumode/launcher"
    rm -r "$scratch"
}

stage_manuals() {
    local made=$WORK/manuals page name
    mkdir "$made"
    cargo run --quiet --locked --features manuals --example manuals -- \
        "$made" "$(date -u -d "@$SOURCE_DATE_EPOCH" +%F)"
    for page in gpumode.8 gpumode.toml.5 qgpumode.1; do
        gzip -9n "$made/$page"
        put "$made/$page.gz" "usr/share/man/man${page##*.}/$page.gz"
    done
    ln -s qgpumode.1.gz "$TREE/usr/share/man/man1/qgpureset.1.gz"
    for name in gpumode qgpumode qgpureset; do
        put "$made/$name.bash" "usr/share/bash-completion/completions/$name"
        put "$made/_$name" "usr/share/zsh/vendor-completions/_$name"
        put "$made/$name.fish" "usr/share/fish/vendor_completions.d/$name.fish"
    done
}

# Laid out as the repository is, so that the pages' links lead somewhere.
stage_docs() {
    local docs=usr/share/doc/$NAME file
    for file in README.md CHANGELOG.md CONTRIBUTING.md LICENSE-* packaging/config.toml packaging/prometheus-alerts.yml; do
        put "$file" "$docs/$file"
    done
    put_folder docs "$docs/docs"
    put_folder examples "$docs/examples"
    put_folder tests/fixtures "$docs/tests/fixtures"
    put tests/support/mps-control.sh "$docs/tests/support/mps-control.sh"
    ln -s ../../gpumode/hooks "$TREE/$docs/hooks"
    print_licences >"$TREE/$docs/copyright"
}

# The crates that are linked in ask for their notices to go with the binary.
print_licences() {
    local crate version licence file
    echo "gpumode is under LICENSE-MIT or LICENSE-APACHE, at your option. It contains these crates."
    cargo tree --locked --target "$TRIPLE" --edges normal,no-proc-macro --no-dedupe \
        --prefix none --format '{p} {l}' | grep -v '^gpumode ' | LC_ALL=C sort -u |
        while read -r crate version licence; do
            printf '\n==== %s %s: %s\n' "$crate" "$version" "$licence"
            for file in "$CRATES"/*/"$crate-${version#v}"/{LICEN[CS]E,COPYING,NOTICE}*; do
                # We have that text already.
                if [ -f "$file" ] && [[ ${file##*/} != *APACHE* ]]; then cat "$file"; fi
            done
        done
}

make_tarball() {
    tar -c -C "$TREE" --sort=name --owner=0 --group=0 --numeric-owner \
        --transform "flags=r;s|^|$NAME-$VERSION/|" etc usr var | gzip -9n >"$TARBALL"
}

make_deb() {
    local root=$WORK/deb control
    cp -a "$TREE" "$root"
    install -D -t "$root/DEBIAN" packaging/deb/{postinst,prerm}
    control=$(sed "s/@VERSION@/$VERSION/; s/@ARCHITECTURE@/$DEB_ARCHITECTURE/; s/@GLIBC@/$GLIBC/
        s/@KIB@/$(du -sk --apparent-size "$TREE" | cut -f1)/" packaging/deb/control)
    echo "${control/@PACKAGER@/"$PACKAGER"}" >"$root/DEBIAN/control"
    sed 's/^/ /' packaging/description >>"$root/DEBIAN/control"
    (cd "$TREE" && find etc -type f -printf '/%p\n' | sort) >"$root/DEBIAN/conffiles"
    (cd "$TREE" && find usr -type f -exec md5sum {} + | sort -k2) >"$root/DEBIAN/md5sums"
    # Older releases of dpkg lack zstd.
    dpkg-deb --root-owner-group -Zxz --build "$root" "$DEB" >/dev/null
}

make_rpm() {
    rpmbuild -bb --quiet packaging/$NAME.spec --define "_topdir $WORK/rpm" \
        --define "_rpmdir $DIST" --define "_rpmfilename ${RPM##*/}" \
        --define "_buildhost localhost" --define "use_source_date_epoch_as_buildtime 1" \
        --define "gpumode_tree $TREE" --define "gpumode_version $VERSION" \
        --define "gpumode_packager $PACKAGER" \
        --define "gpumode_description %(cat '$PWD/packaging/description')"
}

need cargo python3 dpkg-deb rpmbuild
build_binary
rm -rf "$WORK" "$DIST"
mkdir -p "$TREE" "$DIST"
stage_program
stage_launcher
stage_manuals
stage_docs
# gpumode refuses files that a group can write, whatever the checkout's umask was.
chmod -R u=rwX,go=rX,a-s "$TREE"
find "$TREE" -exec touch --no-dereference --date "@$SOURCE_DATE_EPOCH" {} +
make_tarball
make_deb
make_rpm
(cd "$DIST" && sha256sum "$NAME"* >SHA256SUMS)
printf '%s\n' "$TARBALL" "$DEB" "$RPM"
